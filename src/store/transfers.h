/* One thread that drives libcurl transfers, which share its connections. It sleeps while there are none. */
#pragma once

#include "base/error.h"

#include <curl/curl.h>

struct transfers;

struct transfer {
    CURL *easy; /* NULL to be called back and nothing else */
    /* Called once, on the thread. An interrupted transfer has CURLE_ABORTED_BY_CALLBACK. */
    void (*done)(struct transfer *transfer, CURLcode result);
    struct transfer *prev, *next;
};

int transfers_new(struct transfers **out, dsec_error *err);
void transfers_submit(struct transfers *transfers, struct transfer *transfer);
/* Ends every transfer, now and from now on. */
void transfers_interrupt(struct transfers *transfers);
/* Waits for those that were submitted. */
void transfers_free(struct transfers *transfers);
