"""The device, precision, threads and allocator of a process."""
