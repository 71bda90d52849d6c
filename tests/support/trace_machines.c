#include "support/trace_machines.h"

struct machine machine_with_old_pt(void)
{
    struct machine machine = machine_new();
    machine_add_pmu(
        &machine, "intel_pt",
        "type 8\ncaps/mtc 0\ncaps/mtc_periods 0\ncaps/psb_cyc 0\ncaps/psb_periods 0\n"
        "format/cyc config:1\nformat/mtc config:9\nformat/tsc config:10\nformat/noretcomp config:11\n"
        "format/mtc_period config:14-17\nformat/cyc_thresh config:19-22\n"
        "format/psb_period config:24-27\n");
    return machine;
}

struct machine machine_with_new_pt(void)
{
    struct machine machine = machine_with_old_pt();
    machine_add_pmu(
        &machine, "intel_pt",
        "caps/mtc 1\ncaps/mtc_periods 249\ncaps/psb_cyc 1\ncaps/psb_periods 3f\n"
        "caps/cycle_thresholds 3fff\ncaps/power_event_trace 1\ncaps/ptwrite 1\ncaps/event_trace 1\n"
        "caps/tnt_disable 1\nnr_addr_filters 2\nmax_nonturbo_ratio 24\ntsc_art_ratio 200:2\n"
        "format/pt config:0\nformat/pwr_evt config:4\nformat/fup_on_ptw config:5\n"
        "format/ptw config:12\nformat/branch config:13\nformat/event config:31\n"
        "format/notnt config:55\n");
    return machine;
}

static struct machine machine_with_coresight(const char *unit)
{
    struct machine machine = machine_new();
    machine_add_pmu(&machine, "cs_etm",
                    "type 9\nnr_addr_filters 8\nsinks/tmc_etf0 0x5a0d1f37\nsinks/tmc_etr0 0xa6509eae\n"
                    "format/branch_broadcast config:8\nformat/cycacc config:12\nformat/contextid config:14\n"
                    "format/timestamp config:28\nformat/retstack config:29\nformat/sinkid config2:0-31\n");
    machine_add_pmu(&machine, "cs_etm/cpu0", unit);
    machine_add_pmu(&machine, "cs_etm/cpu1", unit);
    return machine;
}

struct machine machine_with_ptm(void)
{
    return machine_with_coresight("mgmt/etmccer 0x34c01ac2\nmgmt/etmidr 0x411cf312\n");
}

struct machine machine_with_etm4(void)
{
    struct machine machine =
        machine_with_coresight("trcidr/trcidr0 0x28000ea1\ntrcidr/trcidr1 0x4100f403\ntrcidr/trcidr2 0x488\n"
                               "trcidr/trcidr8 0x0\nmgmt/trcauthstatus 0xcc\nmgmt/trcdevarch 0x47704a13\n");
    machine_add_pmu(&machine, "cs_etm", "format/contextid1 config:14\nformat/contextid2 config:15\n");
    return machine;
}

struct machine machine_with_ete(void)
{
    struct machine machine =
        machine_with_coresight("trcidr/trcidr0 0x28000ea1\ntrcidr/trcidr1 0x4100fff0\ntrcidr/trcidr2 "
                               "0xc0001088\ntrcidr/trcidr8 0x0\n"
                               "mgmt/trcauthstatus 0xcc\nmgmt/trcdevarch 0x47705a13\nts_source 1\n");
    machine_add_pmu(&machine, "cs_etm",
                    "format/contextid config:15\nformat/contextid1 config:14\nformat/contextid2 config:15\n"
                    "format/cc_threshold config3:0-11\nsinks/trbe0 0x1\nsinks/trbe1 0x2\n");
    return machine;
}
