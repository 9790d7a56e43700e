/* What the agent does with each request. The daemon has checked them, and is trusted. */
#pragma once

#include "base/frame.h"

void requests_handle(struct frame *frame);
/* Call after every turn of the loop. */
void requests_after_turn(void);
