/* A capture may lack what tells whose code ran. Decoding then takes the likeliest, and this warns of it. */
#pragma once

#include "capture/capture.h"

/* After the sideband is finished. */
void capture_warn_of_doubts(struct capture *capture);
