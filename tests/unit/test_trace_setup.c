/* Each option's bits, against literal values, on imitations of many kernels' sysfs. */
#include "base/file.h"
#include "record/setup.h"
#include "support/machine.h"
#include "support/test.h"
#include "support/trace_machines.h"

#include <stdio.h>

static struct error error;
static struct buffer warnings;
static struct trace_setup setup;
static bool has_samplers;

static bool set_up(const struct machine *machine, const char *event, bool per_thread)
{
    static int numbers[] = {0, 1};
    static const cpu_list cpus = {numbers, 2, 2};
    trace_setup_free(&setup);
    buffer_free(&warnings);
    setup = (struct trace_setup){.root = machine->root,
                                 .event = event,
                                 .wanted_cpus = &cpus,
                                 .per_thread = per_thread,
                                 .has_samplers = has_samplers,
                                 .warnings = &warnings};
    return trace_setup_make(&setup, &error);
}

static uint64_t config_of(const struct machine *machine, const char *event, bool per_thread)
{
    if (!set_up(machine, event, per_thread))
        fail_msg("%s: %s", event, error.message);
    return setup.attr.fields.config;
}

static void assert_refused(const struct machine *machine, const char *event, const char *reason)
{
    assert_false(set_up(machine, event, false));
    if (!strstr(error.message, reason))
        fail_msg("%s: %s", event, error.message);
}

static uint32_t unit_register(size_t unit, enum etm_register which)
{
    return setup.units.items[unit].config.registers[which];
}

/* The words of AUXTRACE_INFO after its kind, which is the last record and precedes the features. */
static void assert_info(const struct machine *machine, struct trace_facts facts, const uint64_t *words,
                        size_t count)
{
    AUTO_FREE char *path = path_join(machine->root, "perf.data");
    AUTO(buffer_free) struct buffer bytes = {0};
    struct perf_writer *writer = perf_writer_create(
        path, &(struct perf_writer_event){&setup.attr.fields, "trace", &(uint64_t){1}, 1}, 1, &error);
    trace_setup_describe(&setup, &facts, writer);
    uint64_t at = perf_writer_size(writer) - 8 * count - 16;
    assert_true(perf_writer_finish(writer, &error));
    AUTO(file_close_at) struct file *file = file_open(path, &error);
    assert_true(file_read_into(file, at, 8 * count + 16, &bytes, &error));
    assert_int_equal(load64(bytes.bytes), 70 | (uint64_t)bytes.size << 48);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(load64(bytes.bytes + 16 + 8 * i), words[i]);
}

TEST(each_term_of_a_new_pt_has_its_bits)
{
    static const struct {
        const char *event;
        uint64_t config;
    } cases[] = {
        {NULL, 0x300e601},
        {"intel_pt/cyc/", 0x300e603},
        {"intel_pt/pwr_evt/", 0x300e611},
        {"intel_pt/ptw/", 0x300f601},
        {"intel_pt/ptw,fup_on_ptw/", 0x300f621},
        {"intel_pt/mtc=0/", 0x300e401},
        {"intel_pt/tsc=0/", 0x300e201},
        {"intel_pt/noretcomp/", 0x300ee01},
        {"intel_pt/branch=0/", 0x300c601},
        {"intel_pt/pt=0/", 0x300e601},
        {"intel_pt/mtc_period=9/", 0x3026601},
        {"intel_pt/cyc,cyc_thresh=13/", 0x368e603},
        {"intel_pt/psb_period=0/", 0xe601},
        {"intel_pt/psb_period=5/", 0x500e601},
        {"intel_pt/event/", 0x8300e601},
        {"intel_pt/notnt/", 0x8000000300e601},
        {"intel_pt/config=0x2400/", 0x2401},
    };
    AUTO(machine_free) struct machine machine = machine_with_new_pt();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(config_of(&machine, cases[i].event, false), cases[i].config);
    assert_refused(&machine, "intel_pt/mtc_period=2/", "does not support mtc_period=2; it takes 0, 3, 6, 9");
    assert_refused(&machine, "intel_pt/psb_period=6/", "psb_period=6");
    assert_refused(&machine, "intel_pt/cyc_thresh=14/", "cyc_thresh=14");
    assert_refused(&machine, "intel_pt/fup_on_ptw/", "needs the term ptw");
    assert_refused(&machine, "intel_pt/config=4/", "bit 2");
    assert_refused(&machine, "intel_pt/@tmc_etr0/", "no sinks");
    assert_refused(&machine, "cs_etm//", "traces with intel_pt");

    machine_add_pmu(&machine, "intel_pt", "caps/mtc_periods 240\ncaps/psb_periods 3");
    assert_int_equal(config_of(&machine, NULL, false), 0x101a601);
    assert_refused(&machine, "intel_pt/mtc_period=0/", "mtc_period=0");
}

TEST(an_old_pt_gets_only_what_it_has)
{
    static const char *const lacking[] = {"cyc", "mtc", "psb_period", "cyc_thresh", "mtc_period"};
    AUTO(machine_free) struct machine machine = machine_with_old_pt();
    assert_int_equal(config_of(&machine, NULL, false), 0x400);
    for (size_t i = 0; i < COUNT_OF(lacking); i++) {
        char event[64];
        snprintf(event, sizeof event, "intel_pt/%s/u", lacking[i]);
        assert_refused(&machine, event, "this CPU does not support");
    }
    assert_refused(&machine, "intel_pt/ptw/u", "no term 'ptw'");
}

TEST(modifiers_choose_the_modes)
{
    AUTO(machine_free) struct machine machine = machine_with_new_pt();
    const struct perf_event_attr *attr = &setup.attr.fields;
    config_of(&machine, NULL, false);
    assert_true(!attr->exclude_user && attr->exclude_kernel && attr->exclude_hv && !attr->exclude_guest);
    config_of(&machine, "intel_pt//k", false);
    assert_true(attr->exclude_user && !attr->exclude_kernel && attr->exclude_hv);
    machine_add(&machine, "sys/module/kvm_intel/parameters", "pt_mode 1");
    config_of(&machine, "intel_pt", false);
    assert_true(!attr->exclude_user && !attr->exclude_kernel && !attr->exclude_hv && attr->exclude_guest);
}

TEST(pt_is_described_whole)
{
    static const uint64_t words[] = {8,          31,    1000,    77,  1, 0x400, 0x800, 3,  1,
                                     1,          0x200, 0x3c000, 200, 2, 0x2,   24,    12, 0x31207265746c6966,
                                     0x32302f30, 1};
    const struct perf_event_mmap_page page = {
        .cap_user_time_zero = 1, .time_shift = 31, .time_mult = 1000, .time_zero = 77};
    AUTO(machine_free) struct machine machine = machine_with_new_pt();
    config_of(&machine, NULL, false);
    assert_info(&machine, (struct trace_facts){&page, "filter 10/02", true, false, SWITCHES_OF_CPUS}, words,
                COUNT_OF(words));
}

struct etm_case {
    const char *event;
    uint64_t config;
    uint32_t control; /* TRCCONFIGR or ETMCR */
};

static void assert_cases(const struct machine *machine, enum etm_register control,
                         const struct etm_case *cases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(config_of(machine, cases[i].event, true), cases[i].config);
        assert_int_equal(unit_register(0, control), cases[i].control);
        assert_int_equal(unit_register(1, control), cases[i].control);
    }
}

TEST(each_term_of_etmv4_has_its_bits)
{
    static const struct etm_case cases[] = {
        {NULL, 0, 0},
        {"cs_etm/branch_broadcast/", 0x100, 0x8},
        {"cs_etm/cycacc/", 0x1000, 0x10},
        {"cs_etm/contextid/", 0x4000, 0x40},
        {"cs_etm/contextid1/", 0x4000, 0x40},
        {"cs_etm/timestamp/", 0x10000000, 0x800},
        {"cs_etm/retstack/", 0x20000000, 0x1000},
    };
    AUTO(machine_free) struct machine machine = machine_with_etm4();
    assert_cases(&machine, TRCCONFIGR, cases, COUNT_OF(cases));
    assert_int_equal(config_of(&machine, NULL, false), 0x10004000);
    assert_int_equal(unit_register(1, TRCCONFIGR), 0x840);
    assert_int_equal(config_of(&machine, "cs_etm/timestamp=0,contextid=0/", false), 0);
    assert_refused(&machine, "cs_etm/contextid2/", "EL2");
    assert_refused(&machine, "cs_etm/cycacc,cc_threshold=4/", "no term 'cc_threshold'");
}

TEST(etmv4_is_described_with_legacy_ids)
{
    static const uint64_t words[] = {
        1, 0x900000002, 0,          0x4040404040404040, 0, 8, 0x840, 0x10, 0x28000ea1, 0x4100f403, 0x488,
        0, 0xcc,        UINT64_MAX, 0x4040404040404040, 1, 8, 0x840, 0x12, 0x28000ea1, 0x4100f403, 0x488,
        0, 0xcc,        UINT64_MAX};
    AUTO(machine_free) struct machine machine = machine_with_etm4();
    config_of(&machine, NULL, false);
    assert_info(&machine, (struct trace_facts){.page = &(struct perf_event_mmap_page){0}}, words,
                COUNT_OF(words));
}

TEST(sinks_are_chosen_by_name)
{
    AUTO(machine_free) struct machine machine = machine_with_etm4();
    config_of(&machine, "cs_etm/@tmc_etr0/u", false);
    assert_int_equal(setup.attr.fields.config2, 0xa6509eae);
    assert_true(setup.needs_flushing);
    assert_refused(&machine, "cs_etm/@etr/u", "no sink etr; this machine has tmc_etf0, tmc_etr0");
    machine_add_pmu(&machine, "cs_etm", "sinks/tmc_etr0\nsinks/tmc_etf0");
    assert_refused(&machine, NULL, "has no sink");
}

TEST(units_may_differ_or_be_missing)
{
    AUTO(machine_free) struct machine machine = machine_with_etm4();
    machine_add_pmu(&machine, "cs_etm", "cpu1/trcidr/trcidr0 0x1\ncpu1/trcidr/trcidr2 0x8");
    assert_int_equal(config_of(&machine, "cs_etm/retstack/u", false), 0x20000000);
    assert_int_equal(unit_register(0, TRCCONFIGR), 0x1000);
    assert_int_equal(unit_register(1, TRCCONFIGR), 0);
    assert_string_equal(buffer_text(&warnings), "CPU 1 has no return stack, and is traced without");
    assert_refused(&machine, "cs_etm/cycacc/", "CPU 1 does not support cycacc");
    assert_refused(&machine, "cs_etm/timestamp/", "CPU 1 does not support timestamp");
    assert_refused(&machine, "cs_etm/contextid/", "CPU 1 does not support contextid");
    assert_refused(&machine, "cs_etm/branch_broadcast/", "CPU 1 does not support branch_broadcast");

    machine_add_pmu(&machine, "cs_etm", "cpu1/trcidr/trcidr0");
    assert_int_equal(config_of(&machine, NULL, false), 0x10004000);
    assert_int_equal(setup.cpus.count, 1);
    assert_non_null(strstr(buffer_text(&warnings), "CPU 1 has no trace unit"));
}

TEST(ete_at_el2_with_a_trbe)
{
    static const struct etm_case cases[] = {
        {"cs_etm/contextid/", 0x8000, 0x8080},
        {"cs_etm/contextid2/", 0x8000, 0x8080},
        {"cs_etm/contextid1,contextid2/", 0xc000, 0x80c0},
        {"cs_etm/cycacc,cc_threshold=300/", 0x1000, 0x10},
    };
    static const uint64_t words[] = {
        2,    0x900000002, 1, 0x5050505050505050, 0, 9, 0x8880, 0x10, 0x28000ea1, 0x4100fff0, 0xc0001088, 0,
        0xcc, 0x47705a13,  1, 0x5050505050505050, 1, 9, 0x8880, 0x12, 0x28000ea1, 0x4100fff0, 0xc0001088, 0,
        0xcc, 0x47705a13,  1};
    AUTO(machine_free) struct machine machine = machine_with_ete();
    assert_cases(&machine, TRCCONFIGR, cases, COUNT_OF(cases));
    assert_int_equal(event_attr_word(&setup.attr, ATTR_CONFIG3), 300);
    assert_int_equal(setup.attr.fields.size, 136);
    assert_refused(&machine, "cs_etm/cc_threshold=300/", "needs the term cycacc");

    assert_int_equal(config_of(&machine, NULL, false), 0x10008000);
    assert_string_equal(setup.protocol, "ETE");
    assert_false(setup.needs_flushing);
    assert_info(&machine,
                (struct trace_facts){.page = &(struct perf_event_mmap_page){0}, .is_snapshot = true}, words,
                COUNT_OF(words));
    config_of(&machine, "cs_etm/@tmc_etr0/u", false);
    assert_true(setup.needs_flushing);

    machine_add_pmu(&machine, "cs_etm", "format/timestamp config:4-7");
    assert_int_equal(config_of(&machine, NULL, false), 0x80b0);
    assert_int_equal(unit_register(0, TRCCONFIGR), 0x8880);
    assert_int_equal(config_of(&machine, "cs_etm/timestamp/", true), 0xb0);
    assert_int_equal(config_of(&machine, "cs_etm/timestamp=1/", true), 0x10);
    assert_int_equal(config_of(&machine, NULL, true), 0);
    has_samplers = true;
    assert_int_equal(config_of(&machine, NULL, true), 0xb0);
    has_samplers = false;
}

TEST(each_term_of_ptm_and_etmv3_has_its_bits)
{
    static const struct etm_case cases[] = {
        {"cs_etm/branch_broadcast/", 0x100, 0x100},   {"cs_etm/cycacc/", 0x1000, 0x1000},
        {"cs_etm/contextid/", 0x4000, 0x4000},        {"cs_etm/timestamp/", 0x10000000, 0x10000000},
        {"cs_etm/retstack/", 0x20000000, 0x20000000},
    };
    static const uint64_t words[] = {1,    0x900000002, 0,          0x3030303030303030, 0, 4, 0x10000000,
                                     0x10, 0x34c01ac2,  0x411cf312, 0x3030303030303030, 1, 4, 0x10000000,
                                     0x12, 0x344008f2,  0x410cf250};
    AUTO(machine_free) struct machine machine = machine_with_ptm();
    assert_cases(&machine, ETMCR, cases, COUNT_OF(cases));
    assert_string_equal(setup.protocol, "PTM");

    machine_add_pmu(&machine, "cs_etm", "cpu1/mgmt/etmccer 0x344008f2\ncpu1/mgmt/etmidr 0x410cf250");
    assert_int_equal(config_of(&machine, NULL, false), 0x10000000);
    assert_int_equal(setup.units.items[1].config.family, ETM_V3);
    assert_info(&machine, (struct trace_facts){.page = &(struct perf_event_mmap_page){0}}, words,
                COUNT_OF(words));
    config_of(&machine, "cs_etm/retstack/u", true);
    assert_int_equal(unit_register(1, ETMCR), 0);
}

TEST(a_machine_without_hardware_is_told_why)
{
    AUTO(machine_free) struct machine machine = machine_new();
    machine_add(&machine, "proc", "cpuinfo flags : fpu hypervisor");
    assert_refused(&machine, NULL, "virtual machine");
    machine_add(&machine, "proc", "cpuinfo CPU implementer : 0x41");
    assert_refused(&machine, NULL, "coresight-etm4x");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_term_of_a_new_pt_has_its_bits),
        cmocka_unit_test(an_old_pt_gets_only_what_it_has),
        cmocka_unit_test(modifiers_choose_the_modes),
        cmocka_unit_test(pt_is_described_whole),
        cmocka_unit_test(each_term_of_etmv4_has_its_bits),
        cmocka_unit_test(etmv4_is_described_with_legacy_ids),
        cmocka_unit_test(sinks_are_chosen_by_name),
        cmocka_unit_test(units_may_differ_or_be_missing),
        cmocka_unit_test(ete_at_el2_with_a_trbe),
        cmocka_unit_test(each_term_of_ptm_and_etmv3_has_its_bits),
        cmocka_unit_test(a_machine_without_hardware_is_told_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
