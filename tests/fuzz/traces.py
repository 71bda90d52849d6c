"""Seeds in the layout of traces.h, from the cases in tests/flows and from the emulated recorder."""
import itertools
import struct

import test_flows
from emulation import assemble_bare, record
from perf_reader import PerfData
from programs import code_of, part, random_program

FRAMED, NARROW_VECTORS = 1, 16
REGISTERS = ("TRCCONFIGR TRCTRACEIDR TRCIDR0 TRCIDR1 TRCIDR2 TRCIDR8 TRCAUTHSTATUS TRCDEVARCH "
             "ETMCR ETMTRACEIDR ETMCCER ETMIDR").split()
TRACE_SIZE = 640
MAX_SIZE = 6000
TROUBLES = ["--sync-period=100", "--interrupt-period=211", "--overflow-period=900"]


def inputs(config, address, code, trace, ways=0):
    """One for each check, and for those that compare, one more with narrow vectors."""
    for check, more in (0, 2), (1, 4), (2, 8), (3, 0), (0, NARROW_VECTORS), (1, NARROW_VECTORS):
        yield bytes([ways | more, check]) + part(config) + struct.pack("<Q", address) + part(code) + trace


def flow_cases(folder, *names):
    """Yields each case's options, with its address, code and trace."""
    for name in names:
        options, words, (target, prelude) = test_flows.FILES[name]
        for case in test_flows.read_cases(name):
            program, labels = assemble_bare(folder, target, [prelude, *case.code])
            yield options.split() + case.options, (*code_of(program), words(labels).encode(case.packets))


def recorded(folder, architecture, event):
    """The words of the trace's header, with the address, the code and the start of the trace."""
    program = random_program(folder, architecture)
    data = PerfData(record(folder, program, event=event, options=TROUBLES).capture)
    return data.info, (*code_of(program), data.buffers[0].payload[:TRACE_SIZE])


def arm_config(is_newer, registers):
    return bytes([is_newer]) + b"".join(struct.pack("<BI", REGISTERS.index(name), value) for name, value in registers)


def arm_seeds(folder, flow_names, units, newer):
    """`units` are architectures with terms, and `newer` is the second of the target's two protocols."""
    for options, case in flow_cases(folder, *flow_names):
        settings = (option.split("=") for option in options if "=" in option)
        yield from inputs(arm_config(newer in options, [(name, int(value, 0)) for name, value in settings]), *case)
    for (architecture, protocol), terms in itertools.product(units, ["timestamp=0", "cycacc,cc_threshold=4"]):
        terms += ",retstack" * (protocol != "etm3" and "cycacc" in terms)
        header, case = recorded(folder, architecture, f"cs_etm/{','.join(filter(None, [protocol, terms]))}/u")
        names = REGISTERS[8:] if protocol in ("ptm", "etm3") else REGISTERS[:8]
        config = arm_config(protocol == newer, zip(names, header[7:7 + header[6]]))
        yield from inputs(config, *case, ways=0 if protocol == "ete" else FRAMED)
