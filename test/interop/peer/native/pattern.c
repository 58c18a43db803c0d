/* The payload for a seed; the same as ../pattern.ts. */
#include "peer.h"

#include <stdlib.h>

static inline uint8_t pattern_byte(uint32_t seed, size_t index)
{
    uint32_t word = ((uint32_t)(index / 4) + seed * 0x85ebca6bu + 1) * 0x9e3779b1u;
    return (word ^ (word >> 15)) >> (index % 4 * 8);
}

uint8_t *new_pattern(uint32_t seed, size_t start, size_t length)
{
    uint8_t *bytes = malloc(length);
    require(bytes != NULL, "malloc");
    for (size_t i = 0; i < length; i++) {
        bytes[i] = pattern_byte(seed, start + i);
    }
    return bytes;
}

size_t match_pattern(const uint8_t *bytes, uint32_t seed, size_t start, size_t length)
{
    size_t i = 0;
    while (i < length && bytes[i] == pattern_byte(seed, start + i)) {
        i++;
    }
    return i;
}
