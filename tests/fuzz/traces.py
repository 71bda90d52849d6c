"""Seeds in the layout of traces.h, from the cases in tests/flows and from the emulated recorder."""
import itertools
import struct

import perf_data
import test_flows
from emulation import record
from programs import code_of, part, random_program

FRAMED = 1
REGISTERS = ("TRCCONFIGR TRCTRACEIDR TRCIDR0 TRCIDR1 TRCIDR2 TRCIDR8 TRCAUTHSTATUS TRCDEVARCH "
             "ETMCR ETMTRACEIDR ETMCCER ETMIDR").split()
TRACE_SIZE = 640
MAX_SIZE = 6000
TROUBLES = ["--sync-period=100", "--interrupt-period=211", "--overflow-period=900"]


def inputs(config, address, code, trace, ways=0):
    """One for each check."""
    for check in range(4):
        yield bytes([ways | 2 << check, check]) + part(config) + struct.pack("<Q", address) + part(code) + trace


def flow_cases(folder, *names):
    """Yields each case's options, with its address, code and trace."""
    flows = test_flows.Flows()
    flows.folder = folder
    for name in names:
        options, words, assembler = test_flows.FILES[name]
        for case in test_flows.read_cases(name):
            program, labels = flows.assemble(case.code, *assembler)
            yield options.split() + case.options, (*code_of(program), words(labels).encode(case.packets))


def recorded(folder, architecture, event):
    """The words of the trace's header, with the address, the code and the start of the trace."""
    program = random_program(folder, architecture)
    data = record(folder, program, event=event, options=TROUBLES).capture.read_bytes()
    at, = struct.unpack_from("<40xQ", data)
    while True:
        kind, size = struct.unpack_from("<I2xH", data, at)
        if kind == perf_data.AUXTRACE_INFO:
            header = struct.unpack_from(f"<{size // 8 - 1}Q", data, at + 8)
        if kind == perf_data.AUXTRACE:
            length, = struct.unpack_from("<Q", data, at + 8)
            return header, (*code_of(program), data[at + size:at + size + min(length, TRACE_SIZE)])
        at += size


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
