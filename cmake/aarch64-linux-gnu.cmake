# A toolchain file for 64-bit Arm, with Debian's cross compiler. Tests run under qemu-user.
# TESSERA_ARM_ROOT is where the arm64 packages of the libraries lie; the default is /.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TESSERA_ARM_ROOT)
set(ENV{PKG_CONFIG_SYSROOT_DIR} "${TESSERA_ARM_ROOT}")
set(ENV{PKG_CONFIG_LIBDIR} "${TESSERA_ARM_ROOT}/usr/lib/aarch64-linux-gnu/pkgconfig")
set(ENV{PKG_CONFIG_PATH} "")
