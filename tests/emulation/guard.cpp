/* A protection key opens device memory to one thread. Where the CPU has none, page protection
 * opens it to the whole process, and a host access is missed if device work runs at that moment. */
#include "guard.h"

#include <csignal>
#include <map>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime.h"

namespace emu
{
namespace
{

constexpr int mapping_flags = MAP_SHARED | MAP_NORESERVE;
constexpr unsigned closings_between_renewals = 32;

struct Mapping {
    int file;
    size_t offset;
    size_t bytes;
};

std::map<char *, Mapping> mappings;
bool guarding;
int protection_key = -1;
struct sigaction previous_action;

/* Explains the fault, then lets it happen again under the previous handler. */
void on_fault(int signal, siginfo_t *info, void * /*context*/)
{
    static const char message[] = "emulated CUDA: the host touched device memory\n";
    const char *address = static_cast<char *>(info->si_addr);
    for (const auto &[start, mapping] : mappings)
        if (address >= start && address < start + mapping.bytes)
            (void)!write(STDERR_FILENO, message, sizeof message - 1);
    sigaction(signal, &previous_action, nullptr);
}

void set_up()
{
    guarding = setting("TESSERA_EMU_GUARD", 1) != 0;
    if (guarding && setting("TESSERA_EMU_PROTECTION_KEYS", 1) != 0)
        protection_key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    struct sigaction action = {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &previous_action);
}

/* Closes a mapping by making it anew. That drops its page tables, which mprotect() walks whether
 * or not their memory has been freed. A sanitizer's own mmap() would forget the redzones. */
void renew(char *start, const Mapping &mapping)
{
    if (syscall(SYS_mmap, start, mapping.bytes, long{PROT_NONE}, long{mapping_flags | MAP_FIXED},
                long{mapping.file}, mapping.offset) == -1)
        fatal("cannot map device memory again");
    madvise(start, mapping.bytes, MADV_DONTDUMP);
}

} // namespace

char *map_guarded(int file, size_t offset, size_t bytes)
{
    static std::once_flag once;
    std::call_once(once, set_up);
    const int protection = guarding ? PROT_NONE : PROT_READ | PROT_WRITE;
    void *start = mmap(nullptr, bytes, protection, mapping_flags, file, static_cast<off_t>(offset));
    if (start == MAP_FAILED)
        return nullptr;
    madvise(start, bytes, MADV_DONTDUMP);
    if (protection_key >= 0 && pkey_mprotect(start, bytes, PROT_READ | PROT_WRITE, protection_key))
        fatal("cannot protect device memory");
    mappings[static_cast<char *>(start)] = {fcntl(file, F_DUPFD_CLOEXEC, 0), offset, bytes};
    return static_cast<char *>(start);
}

void unmap_guarded(char *mapping)
{
    munmap(mapping, mappings.at(mapping).bytes);
    close(mappings.at(mapping).file);
    mappings.erase(mapping);
}

void set_device_access(bool open)
{
    if (!guarding)
        return;
    if (protection_key >= 0) {
        pkey_set(protection_key, open ? 0 : PKEY_DISABLE_ACCESS);
        return;
    }
    static unsigned closings;
    const bool renews = !open && ++closings % closings_between_renewals == 0;
    for (const auto &[start, mapping] : mappings) {
        if (renews)
            renew(start, mapping);
        else
            mprotect(start, mapping.bytes, open ? PROT_READ | PROT_WRITE : PROT_NONE);
    }
}

} // namespace emu
