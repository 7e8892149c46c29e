/* Ranks that a launcher started. MPI is loaded only then, as loading it takes longer than a whole
 * prediction. The Makefile defines MPI_LIBRARY as the file that mpicc links with. */
#include "comm/link.h"

#ifdef MPI_LIBRARY
#include <dlfcn.h>
#include <mpi.h>

#include "base/fork.h"
#include "base/grow.h"

// clang-format off
#define FUNCTIONS(F) \
    F(Initialized) F(Init_thread) F(Finalize) F(Finalized) F(Error_string) F(Isend) F(Irecv) \
    F(Test) F(Comm_dup) F(Comm_free) F(Comm_rank) F(Comm_size) F(Comm_set_errhandler)
// clang-format on

#define DECLARE(name) __typeof__(MPI_##name) *(name);
typedef struct {
    Link link;
    FUNCTIONS(DECLARE)
    MPI_Comm world;
    MPI_Datatype word;
    MPI_Request requests[MAX_MESSAGES];
} Mpi;

/* MPICH's handles are constants. Open MPI's are the addresses of its variables, named by this
 * macro. A program that names one holds its own copy, which libmpi then uses too, so the search
 * must begin at the program. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)dlsym(RTLD_DEFAULT, #global))

static Status check(const Mpi *mpi, int code, int peer) {
    if (code == MPI_SUCCESS) return STATUS_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    mpi->Error_string(code, text, &(int){0});
    return fail(STATUS_DEVICE, "MPI cannot reach rank %d: %s", peer, text);
}

static Status start(Link *link, Message *messages, int n) {
    Mpi *mpi = (Mpi *)link;
    for (int i = 0; i < n; i++) {
        const Message *m = &messages[i];
        const int words = (int)(m->bytes / 4);
        MPI_Request *request = &mpi->requests[i];
        if (!words) continue;
        const int code =
            m->send ? mpi->Isend(m->data, words, mpi->word, m->peer, 0, mpi->world, request)
                    : mpi->Irecv(m->data, words, mpi->word, m->peer, 0, mpi->world, request);
        TRY(check(mpi, code, m->peer));
    }
    return STATUS_OK;
}

static Status advance(Link *link, Message *messages, int n) {
    Mpi *mpi = (Mpi *)link;
    for (int i = 0; i < n; i++) {
        int done = 0;
        if (!messages[i].bytes) continue;
        TRY(check(mpi, mpi->Test(&mpi->requests[i], &done, MPI_STATUS_IGNORE), messages[i].peer));
        if (done) messages[i].bytes = 0;
    }
    return STATUS_OK;
}

/* MPI starts only once in a process, so when we start it we keep it until the process exits. */
static struct {
    __typeof__(MPI_Finalized) *finalized;
    __typeof__(MPI_Finalize) *finalize;
    unsigned generation;
    int unfinished_links; /* those still open, or closed without the other ranks */
} ending;

/* MPI_Finalize waits for every rank. Exiting without it tells the launcher to end them all. */
static void end_mpi(void) {
    if (ending.unfinished_links || ending.generation != fork_generation()) return;
    int ended = 0;
    ending.finalized(&ended);
    if (!ended) ending.finalize();
}

static void close_link(Link *link, bool together) {
    Mpi *mpi = (Mpi *)link;
    if (together) mpi->Comm_free(&mpi->world);
    if (together) ending.unfinished_links--;
    free(mpi);
}

static Status load(Mpi *mpi) {
    void *library =
        dlopen(MPI_LIBRARY, RTLD_LAZY | RTLD_GLOBAL); /* its plug-ins need its symbols */
    bool found = library != NULL;
#define FIND(name) found = found && (*(void **)&mpi->name = dlsym(library, "MPI_" #name));
    FUNCTIONS(FIND)
    return found ? STATUS_OK : fail(STATUS_DEVICE, "cannot load MPI: %s", dlerror());
}

static Status start_mpi(const Mpi *mpi) {
    int started = 0, ended = 0;
    mpi->Finalized(&ended);
    if (ended) return fail(STATUS_USAGE, "this program has called MPI_Finalize: join before that");
    mpi->Initialized(&started);
    if (started) return STATUS_OK;
    if (mpi->Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0}))
        return fail(STATUS_DEVICE, "cannot start MPI");
    ending.finalized = mpi->Finalized;
    ending.finalize = mpi->Finalize;
    ending.generation = fork_generation();
    return atexit(end_mpi) == 0 ? STATUS_OK : fail(STATUS_MEMORY, "out of memory");
}

static Status join(Mpi *mpi) {
    TRY(load(mpi));
    TRY(start_mpi(mpi));
    ending.unfinished_links++;
    if (mpi->Comm_dup(MPI_COMM_WORLD, &mpi->world)) return fail(STATUS_DEVICE, "cannot start MPI");
    mpi->Comm_set_errhandler(mpi->world, MPI_ERRORS_RETURN);
    mpi->word = MPI_UINT32_T;
    mpi->link = (Link){.start = start, .advance = advance, .close = close_link};
    mpi->Comm_rank(mpi->world, &mpi->link.rank);
    mpi->Comm_size(mpi->world, &mpi->link.count);
    return STATUS_OK;
}

Status link_mpi(Link **link) {
    Mpi *mpi = NULL;
    TRY(NEW(mpi, 1));
    const Status status = join(mpi);
    if (status)
        free(mpi);
    else
        *link = &mpi->link;
    return status;
}

#else

Status link_mpi(Link **link) {
    (void)link;
    return fail(STATUS_USAGE, "a launcher started several ranks, and this build has no MPI: put"
                              " mpicc on PATH and run make, or use --gpus on one machine");
}

#endif
