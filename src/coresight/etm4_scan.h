/* The vector path for ETMv4's everyday packets: atoms, A64 addresses and cycle counts. */
#pragma once

#include "coresight/etm4_packet.h"
#include "flow/frontend.h"

/* Turns packets into steps until one needs the plain parser. Only for 64-bit code without speculation. */
void etm4_scan(struct etm4_packet_context *context, bool has_cycles, struct window *window,
               struct steps *steps);
