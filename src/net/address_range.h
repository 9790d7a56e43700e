/* A CIDR of IPv4, in host order. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct address_range {
    uint32_t address;
    uint8_t prefix_length;
};

static inline uint32_t prefix_mask(uint8_t prefix_length) {
    return prefix_length ? UINT32_MAX << (32 - prefix_length) : 0;
}

static inline bool range_contains(struct address_range range, uint32_t address) {
    return (address & prefix_mask(range.prefix_length)) == range.address;
}
