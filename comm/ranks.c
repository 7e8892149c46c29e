#include "comm/ranks.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/grow.h"
#include "base/text.h"

/* How long a rank that has failed waits to tell others that may be stuck waiting for it. */
static const double GRACE_SECONDS = 2;

enum { LEAVING = -1 }; /* said at a meeting in place of a Status */

bool deadline_wait(Deadline *deadline) {
    const double now = clock_now();
    /* A longer gap means that this process was suspended, and most likely the others with it. */
    if (deadline->last) deadline->waited += fmin(now - deadline->last, 0.25);
    deadline->last = now;
    if (deadline->waited < 0.2)
        sched_yield();
    else
        usleep(100);
    return deadline->waited < deadline->seconds;
}

void ranks_watch(const Ranks *ranks, const char *what) {
    /* Later than our own deadlines, whose messages can name the rank at fault. */
    const double seconds = (ranks->lost ? 0 : ranks->timeout) + 2 * GRACE_SECONDS;
    if (ranks->watch) ranks->watch(what ? seconds : 0, what);
}

/* ---- Exchanges ---- */

static Status name_the_silent(const Ranks *ranks, const Message *messages, int n, double seconds) {
    bool silent[MAX_RANKS] = {0};
    for (int i = 0; i < n; i++) silent[messages[i].peer] |= messages[i].bytes > 0;
    Text names = {0};
    int named = 0;
    for (int rank = 0; rank < ranks->count; rank++)
        if (silent[rank]) text_add(&names, named++ ? ", rank %d" : "rank %d", rank);
    error_set("%s did not answer within %s s%s", names.chars ? names.chars : "a rank",
              number_text(seconds).chars,
              named > 1 ? "; one of them may be holding up the rest" : "");
    text_free(&names);
    return STATUS_DEVICE;
}

static Status move_all(Ranks *ranks, Message *messages, int n, double seconds) {
    Link *link = ranks->link;
    if (link->start) TRY(link->start(link, messages, n));
    Deadline deadline = {.seconds = seconds};
    int done = 0;
    do {
        TRY(link->advance(link, messages, n));
        while (done < n && !messages[done].bytes) done++;
        if (done == n) return STATUS_OK;
    } while (deadline_wait(&deadline));
    return name_the_silent(ranks, messages, n, seconds);
}

static Status exchange_within(Ranks *ranks, Message *messages, int n, double seconds) {
    if (ranks->lost) return fail(STATUS_DEVICE, "the ranks have lost touch");
    const Status status = move_all(ranks, messages, n, seconds);
    ranks->lost = status != STATUS_OK;
    return status;
}

Status ranks_exchange(Ranks *ranks, Message *messages, int n) {
    return exchange_within(ranks, messages, n, ranks->timeout);
}

static Status gather_within(Ranks *ranks, void *items, int n, size_t item_bytes, double seconds) {
    Message messages[2 * MAX_RANKS];
    int count = 0;
    for (int peer = 0; peer < ranks->count; peer++)
        for (int send = 0; send < 2 && peer != ranks->rank; send++) {
            const Span share = tree_share(n, send ? ranks->rank : peer, ranks->count);
            messages[count++] = (Message){peer, send, (char *)items + share.first * item_bytes,
                                          (share.end - share.first) * item_bytes};
        }
    return exchange_within(ranks, messages, count, seconds);
}

static Status send_to_all(Ranks *ranks, int root, void *data, size_t bytes) {
    Message messages[MAX_RANKS];
    int n = 0;
    for (int peer = 0; peer < ranks->count; peer++)
        if (peer != ranks->rank && (ranks->rank == root || peer == root))
            messages[n++] = (Message){peer, peer != root, data, bytes};
    return ranks_exchange(ranks, messages, n);
}

/* ---- Meetings ---- */

/* Every rank takes the status and the message of `teller`. */
static Status hear_failure(Ranks *ranks, int teller, Status status) {
    char text[1024] = "";
    if (ranks->rank == teller) snprintf(text, sizeof text, "%s", error_message());
    TRY(send_to_all(ranks, teller, text, sizeof text));
    ranks->told = true;
    return teller ? fail(status, "rank %d: %s", teller, text) : fail(status, "%s", text);
}

static Status meet(Ranks *ranks, int own, double seconds) {
    int said[MAX_RANKS];
    said[ranks->rank] = own;
    TRY(gather_within(ranks, said, ranks->count, sizeof *said, seconds));
    for (int rank = 0; rank < ranks->count; rank++)
        if ((said[rank] == LEAVING) != (own == LEAVING)) {
            ranks->lost = true;
            return fail(STATUS_DEVICE, "rank %d has left", own == LEAVING ? ranks->rank : rank);
        }
    for (int rank = 0; rank < ranks->count; rank++)
        if (said[rank] > 0) return hear_failure(ranks, rank, (Status)said[rank]);
    return STATUS_OK;
}

Status ranks_meet(Ranks *ranks) {
    return ranks ? meet(ranks, STATUS_OK, ranks->timeout) : STATUS_OK;
}

/* If the others may be stuck in a GPU's collective, this waits only briefly, and those that do not
 * come are named as the cause. Otherwise they are only busy, and get the whole timeout: if we left,
 * the launcher would kill them before they could tidy up. */
static Status tell_failure(Ranks *ranks, Status status) {
    char own[1024];
    snprintf(own, sizeof own, "%s", error_message());
    const Status heard = meet(ranks, status, ranks->entangled ? GRACE_SECONDS : ranks->timeout);
    if (ranks->told) return heard;
    return status == STATUS_DEVICE ? fail(status, "%s; then %s", own, error_message())
                                   : fail(status, "%s", own);
}

Status ranks_settle(Ranks *ranks, Status status) {
    if (!ranks) return status;
    if (!status)
        status = ranks_meet(ranks);
    else if (!ranks->told && !ranks->lost)
        status = tell_failure(ranks, status);
    ranks->told = false;
    return status;
}

Status ranks_gather(Ranks *ranks, void *items, int n, size_t item_bytes) {
    TRY(ranks_meet(ranks));
    return ranks ? gather_within(ranks, items, n, item_bytes, ranks->timeout) : STATUS_OK;
}

Status ranks_least(Ranks *ranks, int *value) {
    if (!ranks) return STATUS_OK;
    int all[MAX_RANKS] = {0};
    all[ranks->rank] = *value;
    TRY(ranks_gather(ranks, all, ranks->count, sizeof *all));
    for (int rank = 0; rank < ranks->count; rank++)
        if (all[rank] < *value) *value = all[rank];
    return STATUS_OK;
}

Status ranks_broadcast(Ranks *ranks, int root, void *data, size_t bytes) {
    TRY(ranks_meet(ranks));
    return ranks ? send_to_all(ranks, root, data, bytes) : STATUS_OK;
}

Status ranks_concatenate(Ranks *ranks, void **items, size_t *count, size_t item_bytes) {
    if (!ranks) return STATUS_OK;
    size_t bytes[MAX_RANKS] = {0}, total = 0;
    bytes[ranks->rank] = *count * item_bytes;
    TRY(ranks_gather(ranks, bytes, ranks->count, sizeof *bytes));
    for (int rank = 0; rank < ranks->count; rank++) total += bytes[rank];
    char *all = NULL;
    TRY(NEW(all, total));
    Message messages[2 * MAX_RANKS];
    int n = 0;
    for (size_t peer = 0, at = 0; peer < (size_t)ranks->count; at += bytes[peer++]) {
        if ((int)peer == ranks->rank) {
            if (*count) memcpy(all + at, *items, bytes[peer]);
            continue;
        }
        messages[n++] = (Message){(int)peer, true, *items, bytes[ranks->rank]};
        messages[n++] = (Message){(int)peer, false, all + at, bytes[peer]};
    }
    Status status = ranks_meet(ranks);
    if (!status) status = ranks_exchange(ranks, messages, n);
    free(*items);
    *items = all;
    *count = total / item_bytes;
    return status;
}

/* ---- Joining and leaving ---- */

static int number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? (int)fmin((double)strtol(text, NULL, 10), 1e9) : 0;
}

/* Launchers nest, so the innermost comes first. Slurm sets this variable in srun's steps only. */
Status ranks_launched(int *count) {
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    *count = 1;
    if (getenv("LOCAL_RANK") && number_in("WORLD_SIZE") > 1)
        return fail(STATUS_USAGE, "torchrun cannot join these ranks: use mpirun, srun or --gpus");
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const int size = number_in(sizes[i]);
        if (size < 1) continue;
        *count = size;
        break;
    }
    if (*count <= MAX_RANKS) return STATUS_OK;
    return fail(STATUS_USAGE, "%d ranks were started, and the limit is %d", *count, MAX_RANKS);
}

/* Where a rank runs. */
typedef struct {
    char host[128];
    cpu_set_t cores;
} Whereabouts;

static Status introduce(Ranks *ranks) {
    ranks->rank = ranks->link->rank;
    ranks->count = ranks->link->count;
    Whereabouts places[MAX_RANKS] = {0}, *own = &places[ranks->rank];
    const char *named = getenv("MLPC_HOST");
    if (named)
        snprintf(own->host, sizeof own->host, "%s", named);
    else
        gethostname(own->host, sizeof own->host - 1);
    if (sched_getaffinity(0, sizeof own->cores, &own->cores) != 0) /* too many cores for the set */
        memset(&own->cores, 0xff, sizeof own->cores);
    TRY(ranks_gather(ranks, places, ranks->count, sizeof *places));
    for (int rank = 0; rank < ranks->count; rank++) {
        int first = 0;
        while (strcmp(places[first].host, places[rank].host) != 0) first++;
        ranks->host[rank] = first;
        if (strcmp(places[rank].host, own->host) != 0) continue;
        cpu_set_t both;
        CPU_AND(&both, &places[rank].cores, &own->cores);
        ranks->local_rank += rank < ranks->rank;
        ranks->local_count++;
        ranks->sharing_cores += CPU_COUNT(&both) > 0;
    }
    return STATUS_OK;
}

Status ranks_join_mpi(Ranks *ranks, int launched) {
    ranks->generation = fork_generation();
    ranks_watch(ranks, "starting MPI");
    const Status status = link_mpi(&ranks->link);
    ranks_watch(ranks, NULL);
    TRY(status);
    if (ranks->link->count == launched) return introduce(ranks);
    ranks->lost = true;
    return fail(STATUS_USAGE,
                "the launcher started %d ranks, and MPI joined %d: use the mpirun of the MPI that"
                " mlpc was built with, or srun --mpi=pmix",
                launched, ranks->link->count);
}

Status ranks_join_sockets(Ranks *ranks, int rank, int count, const int *sockets) {
    ranks->generation = fork_generation();
    TRY(link_sockets(&ranks->link, rank, count, sockets));
    return introduce(ranks);
}

/* A launcher ends all ranks when one exits with a failure, so none goes before all are done. */
void ranks_leave(Ranks *ranks) {
    if (!ranks->link) return;
    const bool inherited = ranks->generation != fork_generation(); /* the parent is the rank */
    const bool together =
        !inherited && !ranks->lost && meet(ranks, LEAVING, ranks->timeout) == STATUS_OK;
    ranks_watch(ranks, "leaving the other ranks");
    ranks->link->close(ranks->link, together);
    ranks_watch(ranks, NULL);
    ranks->link = NULL;
}
