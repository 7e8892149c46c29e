/* Runs a command as one of several ranks: those of a launcher, or those that --gpus starts. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"

enum {
    MAX_GPUS = 16, /* as --gpus allows */
    TICKS_A_SECOND = 10,
    TICK_MICROSECONDS = 1000000 / TICKS_A_SECOND,
};

/* ---- The watchdog, for calls into MPI, NCCL and CUDA that may never return ---- */

static atomic_llong ticks_left; /* ticks, unlike a clock, stand still while a job is suspended */
static _Atomic(const char *) watched;
static double last_limit;

static void *count_down(void *unused) {
    while (atomic_fetch_sub(&ticks_left, 1) != 1) usleep(TICK_MICROSECONDS);
    dprintf(STDERR_FILENO, "mlpc: timed out while %s: a rank died, stalled or never started\n",
            atomic_load(&watched));
    _exit(EXIT_FAILURE);
    return unused;
}

static void watch(double seconds, const char *what) {
    if (what) watched = what;
    if (what) last_limit = seconds;
    ticks_left = (long long)(seconds * TICKS_A_SECOND);
    static bool started;
    pthread_t thread;
    if (!started && pthread_create(&thread, NULL, count_down, NULL) == 0)
        started = pthread_detach(thread) == 0;
}

static int run_as_rank(const Command *command, const Call *call) {
    mlpc_set_ranks(call->settings, joined_ranks);
    const int code = command->run(call);
    fflush(stdout); /* once a rank has left with a failure, the others may be killed */
    mlpc_ranks_free(joined_ranks);
    if (joined_ranks) watch(last_limit, "leaving the other ranks"); /* exit() ends MPI */
    joined_ranks = NULL;
    return code;
}

/* ---- --gpus: this process only starts the ranks, passes signals on, and clears up ---- */

typedef struct {
    int count;
    pid_t pid[MAX_GPUS];            /* 0 once it has ended */
    int socket[MAX_GPUS][MAX_GPUS]; /* [r][peer] is rank r's end */
    sigset_t signals, usual_mask;
} Family;

static void signal_ranks(const Family *family, int number) {
    for (int rank = 0; rank < family->count; rank++)
        if (family->pid[rank] > 0) kill(family->pid[rank], number);
}

/* Returns how many still run. `code` keeps the first failure. */
static int reap(Family *family, int *code, bool killed_by_us) {
    int running = 0;
    for (int rank = 0; rank < family->count; rank++) {
        int status = 0;
        if (family->pid[rank] <= 0) continue;
        if (waitpid(family->pid[rank], &status, WNOHANG) == 0) {
            running++;
            continue;
        }
        family->pid[rank] = 0;
        if (WIFSIGNALED(status) && !killed_by_us)
            complain(EXIT_FAILURE, "rank %d died: %s", rank, strsignal(WTERMSIG(status)));
        else if (WIFSIGNALED(status) && !*code)
            complain(EXIT_FAILURE, "rank %d stalled as it was ending", rank);
        if (!*code) *code = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
    }
    return running;
}

/* Ranks end together, so once one has gone the others only get time to finish exiting. */
static int supervise(Family *family, int code) {
    enum { SECONDS_AFTER_FAILURE = 2, SECONDS_AFTER_SUCCESS = 60 };
    const struct timespec tick = {.tv_nsec = 1000L * TICK_MICROSECONDS};
    bool killed = false;
    for (int running = 0, ticks = 0; (running = reap(family, &code, killed)) > 0;) {
        const int number = sigtimedwait(&family->signals, NULL, &tick);
        if (number == SIGINT || number == SIGTERM) signal_ranks(family, number);
        ticks += number < 0 && running < family->count;
        killed = ticks > TICKS_A_SECOND * (code ? SECONDS_AFTER_FAILURE : SECONDS_AFTER_SUCCESS);
        if (killed) signal_ranks(family, SIGKILL);
    }
    return code;
}

/* A rank learns that another has died only if nothing else holds that one's sockets open. */
static void close_sockets_but(const Family *family, int keeper) {
    for (int rank = 0; rank < family->count; rank++)
        for (int peer = 0; peer < family->count; peer++)
            if (rank != keeper && peer != rank) close(family->socket[rank][peer]);
}

static int be_rank(const Family *family, int rank, pid_t parent, const Command *command,
                   const Call *call) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) return EXIT_FAILURE;
    sigprocmask(SIG_SETMASK, &family->usual_mask, NULL);
    close_sockets_but(family, rank);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0); /* one machine needs no port open to the network */
    if (mlpc_get(call->settings, "gpu")) { /* NCCL lets only separate hosts share a card */
        char host[32];
        snprintf(host, sizeof host, "mlpc-rank-%d", rank);
        setenv("NCCL_HOSTID", host, 1);
        setenv("NCCL_IB_DISABLE", "1", 0);
    }
    const mlpc_status status = mlpc_join_sockets(&joined_ranks, rank, family->count,
                                                 family->socket[rank], call->settings, watch);
    return status ? exit_code(status) : run_as_rank(command, call);
}

/* One rank would drain it, and leave the others to find it empty or wait on it. */
static const char *piped_input(const Call *call) {
    const char *const paths[] = {
        call->count ? call->operands[0] : NULL, mlpc_get(call->settings, "labels"),
        mlpc_get(call->settings, "val"), mlpc_get(call->settings, "val-labels")};
    struct stat info;
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        if (paths[i] && stat(paths[i], &info) == 0 && S_ISFIFO(info.st_mode)) return paths[i];
    return NULL;
}

static int start_ranks(int count, const Command *command, const Call *call) {
    const char *piped = piped_input(call);
    if (piped) return complain(EXIT_USAGE, "ranks cannot share the pipe %s: give a file", piped);
    Family family = {.count = count};
    for (int rank = 0; rank < count; rank++)
        for (int peer = 0, ends[2]; peer < rank; peer++) {
            if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
                return complain(EXIT_FAILURE, "cannot connect %d ranks: %m", count);
            family.socket[rank][peer] = ends[0];
            family.socket[peer][rank] = ends[1];
        }
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, the ranks' exit codes would be lost */
    sigemptyset(&family.signals);
    sigaddset(&family.signals, SIGINT);
    sigaddset(&family.signals, SIGTERM);
    sigaddset(&family.signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &family.signals, &family.usual_mask);

    const pid_t parent = getpid();
    int code = EXIT_SUCCESS;
    for (int rank = 0; rank < count && !code; rank++) {
        family.pid[rank] = fork();
        if (family.pid[rank] == 0) return be_rank(&family, rank, parent, command, call);
        if (family.pid[rank] < 0) code = complain(EXIT_FAILURE, "cannot start rank %d: %m", rank);
    }
    close_sockets_but(&family, -1);
    return supervise(&family, code);
}

int run_on_ranks(const Command *command, const Call *call) {
    const char *gpus = mlpc_get(call->settings, "gpus");
    const char *device = mlpc_get(call->settings, "device");
    mlpc_status status = mlpc_join_launcher(&joined_ranks, call->settings, watch);
    if (!status && gpus && (!device || !strcmp(device, "auto")))
        status = mlpc_set(call->settings, "device", "cuda");
    if (status) return exit_code(status);
    const int count = gpus ? (int)strtod(gpus, NULL) : 1;
    return count > 1 ? start_ranks(count, command, call) : run_as_rank(command, call);
}
