/* A trace PMU for a guest that has none. Never load it into a real machine's kernel.
 *
 * The traced program plays the trace unit: what it writes to /dev/standin goes into the AUX ring of the event
 * that is running on its CPU, and the kernel's own perf core does the rest. A write is taken whole or fails
 * with EAGAIN, so that a slow guest loses nothing by accident. With O_NONBLOCK it behaves as hardware does:
 * what does not fit is lost, and tracing stops.
 *
 * As intel_pt it hands trace over at the watermark, and a snapshot's head is a place in the ring. As cs_etm
 * it hands trace over only when it is stopped, as an ETR does, and the head keeps growing. With
 * `trbe` it interrupts as a TRBE does, and reports a collision each time. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

enum { FORMATTER_FRAME = 16, FILTERS = 2 };

static bool in_guest, coresight;
static char filters[256];
static bool trbe;
static int trace_ids;          /* how many rings may exist at once, if not 0 */
static unsigned long copy_aux; /* the address of perf_output_copy_aux, which is not exported to modules */
module_param(trbe, bool, 0644);
module_param(trace_ids, int, 0644);
module_param(copy_aux, ulong, 0);
module_param(in_guest, bool, 0);
module_param(coresight, bool, 0);
module_param_string(filters, filters, sizeof filters, 0444); /* the last that were set */

struct area {
    u8 *bytes;
    unsigned long size;
    bool overwrites;
};

struct unit {
    struct perf_output_handle output;
    struct area *area; /* NULL unless it is tracing */
    struct perf_event *event;
    unsigned long produced; /* since the output began */
    bool is_paused;         /* by aux-action: what is written meanwhile is not traced */
};

/* What is written with O_APPEND is kept, as the trace of each process named "known". The self-test's program
 * cannot write its own. */
static struct {
    u8 *bytes;
    size_t size;
    pid_t last_pid;
} known;

static atomic_t area_count;

static DEFINE_PER_CPU(struct unit, units);

static void begin_output(struct unit *unit)
{
    unit->area = perf_aux_output_begin(&unit->output, unit->event);
    unit->produced = 0;
}

static void end_output(struct unit *unit)
{
    struct area *area = unit->area;
    unsigned long size = unit->produced;
    if (!area)
        return;
    if (area->overwrites && coresight) {
        unit->output.head += size;
        size = min(size, area->size);
    } else if (area->overwrites) {
        unit->output.head = (unit->output.head + size) % area->size;
        size = area->size;
    }
    if (trbe)
        perf_aux_output_flag(&unit->output, PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW);
    smp_wmb();
    perf_aux_output_end(&unit->output, size);
    unit->area = NULL;
}

static void produce(struct unit *unit, const u8 *bytes, size_t size)
{
    while (size) {
        size_t at = (unit->output.head + unit->produced) % unit->area->size;
        size_t part = min(size, unit->area->size - at);
        memcpy(unit->area->bytes + at, bytes, part);
        unit->produced += part;
        bytes += part;
        size -= part;
    }
}

static void interrupt(struct unit *unit)
{
    if (trbe)
        perf_aux_output_flag(&unit->output, PERF_AUX_FLAG_COLLISION);
    if (!coresight || trbe) {
        end_output(unit);
        begin_output(unit);
    }
}

static ssize_t trace(struct unit *unit, const u8 *bytes, size_t size, bool may_lose)
{
    if (!unit->area)
        return -EAGAIN;
    if (unit->is_paused)
        return size;
    if (unit->area->overwrites) {
        produce(unit, bytes, size);
        return size;
    }
    size_t room = unit->output.size - unit->produced;
    if (size < room) {
        produce(unit, bytes, size);
        if (unit->output.head + unit->produced >= unit->output.wakeup)
            interrupt(unit);
        return size;
    }
    if (!may_lose) {
        interrupt(unit);
        return -EAGAIN;
    }
    size = coresight ? round_down(room, FORMATTER_FRAME) : room;
    produce(unit, bytes, size);
    perf_aux_output_flag(&unit->output, PERF_AUX_FLAG_TRUNCATED);
    end_output(unit);
    return size;
}

static ssize_t device_write(struct file *file, const char __user *from, size_t size, loff_t *position)
{
    u8 *bytes = vmemdup_user(from, size);
    if (IS_ERR(bytes))
        return PTR_ERR(bytes);
    if (file->f_flags & O_APPEND) {
        known.bytes = bytes;
        return known.size = size;
    }
    local_irq_disable();
    ssize_t taken = trace(this_cpu_ptr(&units), bytes, size, file->f_flags & O_NONBLOCK);
    local_irq_enable();
    kvfree(bytes);
    return taken;
}

#ifdef CONFIG_ARM64
#include <asm/virt.h>
#define kernel_is_at_el2 is_kernel_in_hyp_mode
#else
#define kernel_is_at_el2() false
#endif

/* These two check what the real drivers do, for the hardware that the .sysfs files describe. Intel PT's
 * driver refuses an event when it is opened. CoreSight's finds out only when it starts the unit. */
static bool pt_takes(u64 config)
{
    enum { PT = 1 << 0, CYC = 1 << 1, POWER_EVENTS = 1 << 4, MTC = 1 << 9, TSC = 1 << 10 };
    enum { NORETCOMP = 1 << 11, BRANCH = 1 << 13 };
    enum { MTC_PERIODS = 0x249, CYCLE_THRESHOLDS = 0x3fff, PSB_PERIODS = 0x3f };
    u64 known_bits = PT | CYC | POWER_EVENTS | MTC | TSC | NORETCOMP | BRANCH | GENMASK(17, 14) |
                     GENMASK(22, 19) | GENMASK(27, 24);
    return !(config & ~known_bits) && ((config & PT) || !(config & BRANCH)) &&
           (!(config & MTC) || (MTC_PERIODS & BIT(config >> 14 & 15))) &&
           (CYCLE_THRESHOLDS & BIT(config >> 19 & 15)) && (PSB_PERIODS & BIT(config >> 24 & 15));
}

static bool etm_takes(u64 config)
{
    enum { CONTEXT_ID_OF_EL2 = 1 << 15 };
    return kernel_is_at_el2() || !(config & CONTEXT_ID_OF_EL2);
}

static int event_init(struct perf_event *event)
{
    if (event->attr.type != event->pmu->type)
        return -ENOENT;
    return coresight || pt_takes(event->attr.config) ? 0 : -EINVAL;
}

#ifndef PERF_PMU_CAP_AUX_PAUSE
enum { PERF_PMU_CAP_AUX_PAUSE, PERF_EF_PAUSE = 0, PERF_EF_RESUME = 0 };
#define starts_paused(event) false
#else
#define starts_paused(event) ((event)->hw.aux_paused)
#endif

static void event_start(struct perf_event *event, int flags)
{
    struct unit *unit = this_cpu_ptr(&units);
    unit->is_paused = !(flags & PERF_EF_RESUME) && starts_paused(event);
    if (flags & PERF_EF_RESUME)
        return;
    if (!unit->area)
        begin_output(unit);
    if (unit->area && coresight && !etm_takes(event->attr.config)) {
        perf_aux_output_flag(&unit->output, PERF_AUX_FLAG_TRUNCATED);
        end_output(unit);
    }
    event->hw.state = unit->area ? 0 : PERF_HES_STOPPED;
}

static void event_stop(struct perf_event *event, int flags)
{
    struct unit *unit = this_cpu_ptr(&units);
    if (flags & PERF_EF_PAUSE) {
        unit->is_paused = true;
        return;
    }
    if ((current->flags & PF_EXITING) && current->pid != known.last_pid &&
        strcmp(current->comm, "known") == 0 && trace(unit, known.bytes, known.size, true) > 0)
        known.last_pid = current->pid;
    end_output(unit);
    event->hw.state = PERF_HES_STOPPED;
}

/* Puts the latest trace into another event's sample. */
static long copy_into_sample(struct perf_event *event, struct perf_output_handle *sample, unsigned long size)
{
    struct unit *unit = this_cpu_ptr(&units);
    if (!unit->area || !unit->area->overwrites)
        return 0;
    unsigned long end = unit->output.head + unit->produced + unit->area->size;
    return ((typeof(&perf_output_copy_aux))copy_aux)(&unit->output, sample, end - size, end);
}

static int event_add(struct perf_event *event, int flags)
{
    struct unit *unit = this_cpu_ptr(&units);
    if (unit->event)
        return -EBUSY;
    unit->event = event;
    event->hw.state = PERF_HES_STOPPED;
    if (flags & PERF_EF_START)
        event_start(event, flags);
    return 0;
}

static void event_del(struct perf_event *event, int flags)
{
    event_stop(event, flags);
    this_cpu_ptr(&units)->event = NULL;
}

static void do_nothing(struct perf_event *event)
{
}

static void *area_create(struct perf_event *event, void **addresses, int count, bool overwrites)
{
    if (trace_ids && atomic_read(&area_count) >= trace_ids)
        return NULL;
    struct page **pages = kvcalloc(count, sizeof *pages, GFP_KERNEL);
    struct area *area = kzalloc(sizeof *area, GFP_KERNEL);
    for (int i = 0; pages && i < count; i++)
        pages[i] = virt_to_page(addresses[i]);
    if (pages && area)
        *area = (struct area){vmap(pages, count, VM_MAP, PAGE_KERNEL), count * PAGE_SIZE, overwrites};
    kvfree(pages);
    if (area && area->bytes) {
        atomic_inc(&area_count);
        return area;
    }
    kfree(area);
    return NULL;
}

static void area_destroy(void *area)
{
    atomic_dec(&area_count);
    vunmap(((struct area *)area)->bytes);
    kfree(area);
}

static int note_filters(struct list_head *list)
{
    struct perf_addr_filter *filter;
    int length = 0, count = 0;
    list_for_each_entry(filter, list, entry)
    {
        length += scnprintf(filters + length, sizeof filters - length, "%d %lx %lx;", filter->action,
                            filter->offset, filter->size);
        count++;
    }
    return count > FILTERS ? -EOPNOTSUPP : 0;
}

static struct pmu pmu = {
    .module = THIS_MODULE,
    .capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE | PERF_PMU_CAP_AUX_PAUSE,
    .task_ctx_nr = perf_sw_context,
    .event_init = event_init,
    .add = event_add,
    .del = event_del,
    .start = event_start,
    .stop = event_stop,
    .read = do_nothing,
    .setup_aux = area_create,
    .free_aux = area_destroy,
    .nr_addr_filters = FILTERS,
    .addr_filters_validate = note_filters,
    .addr_filters_sync = do_nothing,
};

static const struct file_operations operations = {.owner = THIS_MODULE, .write = device_write};
static struct miscdevice device = {
    .minor = MISC_DYNAMIC_MINOR, .name = "standin", .fops = &operations, .mode = 0222};

static int __init standin_init(void)
{
    pmu.snapshot_aux = coresight ? NULL : copy_into_sample;
    int failure = in_guest ? perf_pmu_register(&pmu, coresight ? "cs_etm" : "intel_pt", -1) : -EPERM;
    if (!failure && (failure = misc_register(&device)))
        perf_pmu_unregister(&pmu);
    return failure;
}

module_init(standin_init);
MODULE_DESCRIPTION("A stand-in trace PMU, for Unspool's tests");
MODULE_LICENSE("Dual MIT/GPL");
