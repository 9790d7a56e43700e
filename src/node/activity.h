/* What the node has done since its daemon started: counts, where each create spent its time, and their lines in the
 * log. Everything runs on the loop. */
#pragma once

#include "node/node.h"

struct activity;

/* The fields of dsec.v1.StartTimes, in order. */
enum start_phase {
    START_ADMISSION,
    START_IMAGES,
    START_QUEUE,
    START_INSTANCE,
    START_AGENT,
    START_RECORD,
    START_PHASE_COUNT
};

const char *start_phase_name(enum start_phase phase);
uint64_t start_phase_us(const Dsec__V1__StartTimes *times, enum start_phase phase);
uint64_t start_total_us(const Dsec__V1__StartTimes *times);

/* How many ended with that cause and blame. */
uint64_t activity_endings(const Dsec__V1__Activity *activity, unsigned cause, unsigned blame);
uint64_t activity_execs(const Dsec__V1__Activity *activity, unsigned cause, unsigned blame);
uint64_t activity_steps(const Dsec__V1__Activity *activity, unsigned cause, unsigned blame);

struct activity *activity_new(void);
void activity_free(struct activity *activity);
/* It lasts as long as the node. */
Dsec__V1__Activity *activity_describe(struct activity *activity);

/* The time since the last phase, or since it was asked for, was spent in this one. */
void activity_end_phase(struct sandbox *sandbox, enum start_phase phase);
void activity_on_ready(struct sandbox *sandbox);
void activity_on_ended(const struct sandbox *sandbox);
void activity_on_refused(struct activity *activity, uint32_t count);
