// Counts the edges between basic blocks, for code built with -fsanitize-coverage=trace-pc.
#include <stdint.h>

uint8_t edges[1 << 16];
static __thread uint32_t previous __attribute__((tls_model("initial-exec")));

void __sanitizer_cov_trace_pc(void) {
    uint32_t here = (uintptr_t)__builtin_return_address(0) * 0x9E3779B97F4A7C15u >> 48;
    uint8_t *count = &edges[here ^ previous];
    *count += *count < 255;
    previous = here >> 1;
}
