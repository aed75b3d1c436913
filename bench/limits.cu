// The least that a router can do to a 64-byte IPv4 frame: read it, look up its /24, write a MAC and a TTL.
// Four threads share a frame, so that it crosses PCIe in one read. The first `quarters` of them write back.
extern "C" __global__ void route(const unsigned long long *frames, const unsigned short *hops, int quarters) {
    unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, quarter = thread % 4;
    uint4 *place = (uint4 *)frames[thread / 4] + quarter;
    uint4 bytes = *place;

    // The destination starts at byte 30: two bytes end the second quarter, and the next begins the third.
    unsigned second = __shfl_sync(0xffffffff, bytes.w, 1, 4), third = __shfl_sync(0xffffffff, bytes.x, 2, 4);
    unsigned network = (second & 0xff0000) | (second >> 24) << 8 | (third & 0xff);
    if (quarter == 0)
        bytes.y = (bytes.y & 0xffff0000) | hops[network];  // bytes 4 and 5
    if (quarter == 1)
        bytes.y = (bytes.y & 0xff00ffff) | ((bytes.y - 0x10000) & 0xff0000);  // byte 22
    if (quarter < quarters)
        *place = bytes;
}
