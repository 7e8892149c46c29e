/* A read past the end of a truncated file raises SIGBUS. The handler here puts zeros in the file's
 * place, so that the reader goes on until its next check reports the change. */
#include "data/read/mapping.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/grow.h"

struct Mapping {
    Mapping *next;
    atomic_bool in_use, faulted;
    char *_Atomic start; /* NULL while nothing is mapped */
    atomic_size_t length;
    int descriptor;
    struct stat opened;
    uLong sample;
};

/* Entries are reused and never freed, so the handler can walk the list without a lock. */
static Mapping *_Atomic mappings;
static struct sigaction earlier_action;

static bool replace_with_zeros(uintptr_t address) {
    for (Mapping *mapping = mappings; mapping; mapping = mapping->next) {
        char *start = mapping->start;
        if (!start || address - (uintptr_t)start >= mapping->length) continue;
        mapping->faulted = true;
        return mmap(start, mapping->length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                    0) != MAP_FAILED;
    }
    return false;
}

/* A signal that is not about one of our mappings goes where it would have gone without us. */
static void on_bus_error(int number, siginfo_t *info, void *context) {
    if (info->si_code == BUS_ADRERR && replace_with_zeros((uintptr_t)info->si_addr)) return;
    if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
        sigaction(number, &earlier_action, NULL);
        (void)raise(number);
    } else if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else {
        earlier_action.sa_handler(number);
    }
}

static void catch_bus_errors(void) {
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, &earlier_action);
}

static Status take_entry(Mapping **entry) {
    for (*entry = mappings; *entry; *entry = (*entry)->next)
        if (!atomic_exchange(&(*entry)->in_use, true)) return STATUS_OK;
    TRY(NEW(*entry, 1));
    (*entry)->in_use = true;
    while (!atomic_compare_exchange_weak(&mappings, &(*entry)->next, *entry)) continue;
    return STATUS_OK;
}

/* A write through another mapping, such as numpy.memmap's, need not change the file's time. This
 * checksum of evenly spread bytes shows any such write that is large enough to matter. */
static uLong sample_checksum(const Mapping *mapping) {
    enum { PLACES = 251, BYTES = 128 };
    const size_t length = mapping->length;
    const size_t bytes = length < BYTES ? length : BYTES;
    const Bytef *start = (const Bytef *)mapping->start;
    uLong crc = 0;
    for (size_t i = 0; i <= PLACES; i++)
        crc = crc32_z(crc, start + (length - bytes) * i / PLACES, bytes);
    return crc;
}

Status mapping_open(Mapping **mapping, const void **bytes, const Input *input, size_t offset,
                    size_t length) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, catch_bus_errors);
    TRY(take_entry(mapping));
    Mapping *made = *mapping;
    const size_t in_page = offset % (size_t)sysconf(_SC_PAGESIZE);
    made->faulted = false;
    made->length = in_page + length;
    made->opened = input->opened;
    made->descriptor = fcntl(input->descriptor, F_DUPFD_CLOEXEC, 0);
    if (made->descriptor < 0) return file_fail("map", input->name);
    char *start = mmap(NULL, made->length, PROT_READ, MAP_PRIVATE, made->descriptor,
                       (off_t)(offset - in_page));
    if (start == MAP_FAILED) return file_fail("map", input->name);
    made->start = start;
    made->sample = sample_checksum(made);
    *bytes = start + in_page;
    return STATUS_OK;
}

Status mapping_check(const Mapping *mapping, const char *name) {
    if (!mapping) return STATUS_OK;
    TRY(check_file_unchanged(mapping->descriptor, &mapping->opened, name));
    const bool same = sample_checksum(mapping) == mapping->sample;
    if (mapping->faulted)
        return fail(STATUS_IO, "%s was cut short, or its disk failed, while it was in use", name);
    return same ? STATUS_OK : file_changed(name, "written to");
}

void mapping_close(Mapping *mapping) {
    if (!mapping) return;
    char *start = atomic_exchange(&mapping->start, NULL);
    if (start) munmap(start, mapping->length);
    if (mapping->descriptor >= 0) close(mapping->descriptor);
    mapping->in_use = false;
}
