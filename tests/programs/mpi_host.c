/* A user's MPI program, which test_ranks builds with mpicc. It joins its ranks, trains and leaves
 * them, twice. Given an argument, it starts and ends MPI itself. */
#include <mpi.h>

#include "mlpc.h"

static mlpc_status train_once(mlpc_settings *settings) {
    mlpc_ranks *ranks = NULL;
    mlpc_run *run = NULL;
    mlpc_status status = mlpc_join_launcher(&ranks, settings, NULL);
    mlpc_set_ranks(settings, ranks);
    if (!status) status = mlpc_run_open(&run, NULL, NULL, settings);
    if (!status) status = mlpc_train(run, NULL, NULL);
    int rank = -1;
    if (!status) MPI_Comm_rank(MPI_COMM_WORLD, &rank); /* which copies it into this program */
    if (rank == 1 && mlpc_rank(ranks) == 1) puts("rank 1 has trained");
    mlpc_run_free(run);
    mlpc_ranks_free(ranks);
    return status;
}

int main(int argc, char **argv) {
    const bool own_mpi = argc > 1;
    if (own_mpi) MPI_Init(&argc, &argv);
    mlpc_settings *settings = NULL;
    const bool failed = mlpc_settings_new(&settings) || mlpc_set(settings, "data", "t.csv") ||
                        mlpc_set(settings, "steps", "3") || mlpc_set(settings, "device", "cpu") ||
                        train_once(settings) || train_once(settings);
    mlpc_settings_free(settings);
    if (own_mpi && !failed) {
        MPI_Finalize();
        mlpc_ranks *late = NULL;
        if (mlpc_join_launcher(&late, NULL, NULL) != MLPC_USAGE) return 1;
    }
    puts(mlpc_error());
    return failed;
}
