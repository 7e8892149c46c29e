#include "api/api.h"
#include "base/grow.h"
#include "train/settings/settings.h"

static Status new_ranks(Ranks **ranks, const Settings *settings, mlpc_watch watch) {
    TRY(NEW(*ranks, 1));
    const double timeout = settings_or_none(settings)->timeout;
    **ranks = (Ranks){.timeout = timeout ? timeout : DEFAULT_TIMEOUT, .watch = watch};
    return STATUS_OK;
}

static mlpc_status keep_if_joined(Ranks **ranks, Status status) {
    if (status) {
        mlpc_ranks_free(*ranks);
        *ranks = NULL;
    }
    return (mlpc_status)status;
}

mlpc_status mlpc_join_launcher(Ranks **ranks, const Settings *settings, mlpc_watch watch) {
    REQUIRE_EMPTIED(ranks);
    int launched = 0;
    Status status = ranks_launched(&launched);
    if (status || launched == 1) return (mlpc_status)status;
    if (settings_has(settings_or_none(settings), "gpus"))
        return (mlpc_status)fail(STATUS_USAGE, "the launcher has started the ranks: drop --gpus");
    status = new_ranks(ranks, settings, watch);
    return keep_if_joined(ranks, status ? status : ranks_join_mpi(*ranks, launched));
}

mlpc_status mlpc_join_sockets(Ranks **ranks, int rank, int count, const int *sockets,
                              const Settings *settings, mlpc_watch watch) {
    REQUIRE_EMPTIED(ranks);
    REQUIRE(sockets);
    const Status status = new_ranks(ranks, settings, watch);
    return keep_if_joined(ranks,
                          status ? status : ranks_join_sockets(*ranks, rank, count, sockets));
}

void mlpc_ranks_free(Ranks *ranks) {
    if (ranks) ranks_leave(ranks);
    free(ranks);
}

int mlpc_rank(const Ranks *ranks) { return ranks_own(ranks); }
bool mlpc_ranks_lost(const Ranks *ranks) { return ranks && ranks->lost; }
