# A toolchain file that builds for 64-bit ARM and runs the tests under qemu (Debian: g++-aarch64-linux-gnu,
# qemu-user). It checks the portable code. It cannot check memory orders: qemu keeps the host's stronger ones.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
