#include "flow/scan.h"

#ifdef HAVE_SCAN
void scan_tables_init(struct scan_tables *tables)
{
    for (unsigned byte = 0; byte < 256; byte++)
        for (unsigned rest = byte, count = 0; rest; rest &= rest - 1)
            tables->set_bits[byte][count++] = (uint16_t)lowest_bit(rest);
}
#endif
