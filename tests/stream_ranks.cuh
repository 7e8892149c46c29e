// Ranks as threads of one process, each with a stream on the same card. Unlike processes, they do
// not take turns on it. They wait for each other in kernels, so none may have to load code: run the
// same plan alone first. CUDA_DEVICE_MAX_CONNECTIONS must give each stream its own queue.
#pragma once

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "model/walk.h"
#include "tests/parts.h"

extern "C" {
#include "comm/reduce.h"
#include "kernels/cuda/runtime/graphs.h"
#include "kernels/cuda/runtime/steps.h"
}

struct StreamRanks {
    struct Rank {
        int number;
        Ranks ranks;
        Backend *backend;
        Reducer *reducer;
    };
    const int count;
    int sockets[TEST_RANKS][TEST_RANKS] = {};
    Rank rank[TEST_RANKS] = {};

    explicit StreamRanks(int count) : count(count) {}

    // Calls work(rank) on all at once, and returns the first failure.
    template <class Work>
    Status each(Work work) {
        struct Thread {
            Work *work;
            Rank *rank;
            pthread_t id;
            Status status;
            char why[256];
        } threads[TEST_RANKS] = {};
        const auto start = [](void *context) -> void * {
            Thread &own = *static_cast<Thread *>(context);
            own.status = (*own.work)(*own.rank);
            snprintf(own.why, sizeof own.why, "%s", error_message());
            return nullptr;
        };
        for (int r = 0; r < count; r++) {
            threads[r].work = &work, threads[r].rank = &rank[r], rank[r].number = r;
            if (pthread_create(&threads[r].id, nullptr, start, &threads[r]) != 0) abort();
        }
        for (int r = 0; r < count; r++) pthread_join(threads[r].id, nullptr);
        for (const Thread &thread : threads)
            if (thread.status) return fail(thread.status, "%s", thread.why);
        return STATUS_OK;
    }

    // Making a graph can wait for the card to be idle, so all are made before any rank starts.
    static Status run_recorded(Backend *backend, Split split, const Step *steps,
                               StepResult *results, int n, StepBody body, void *reducer) {
        const GraphRecipe recipe = {RECORD_TRAIN, split, body, reducer};
        Cuda *cuda = cuda_of(backend);
        backend->ops.run = cuda_run;
        for (int size = 0; size < GRAPH_SIZES; size++)
            cuda_check(cuda, cudaGraphUpload(cuda_graph(cuda, &recipe, size), cuda->queue.stream));
        TRY(cuda_check(cuda, cudaStreamSynchronize(cuda->queue.stream)));
        TRY(ranks_meet(static_cast<Reducer *>(reducer)->ranks));
        return cuda_run(backend, split, steps, results, n, body, reducer);
    }

    // A clique, whose kernels wait `seconds` for each other, on a plan made for `planned`.
    Status open(const Plan &whole, const Rows &rows, double seconds,
                Reduction planned = REDUCE_CLIQUE) {
        if (connect_all(sockets, count) != 0) return fail(STATUS_IO, "cannot connect the ranks");
        return each([&](Rank &own) {
            own.ranks.timeout = 60;
            TRY(ranks_join_sockets(&own.ranks, own.number, count, sockets[own.number]));
            Plan plan = whole;
            reducer_plan(&plan, &own.ranks, planned);
            Status status = cuda_open(&own.backend, &plan);
            if (!status) status = own.backend->ops.attach(own.backend, SPLIT_TRAIN, &rows);
            TRY(ranks_settle(&own.ranks, status));
            own.backend->ops.run = run_recorded;
            own.ranks.timeout = seconds;
            status = reducer_open(&own.reducer, &own.ranks, own.backend, REDUCE_CLIQUE);
            own.ranks.timeout = 60;
            return status;
        });
    }

    ~StreamRanks() {
        (void)each([](Rank &own) {
            reducer_close(own.reducer);
            if (own.backend) own.backend->ops.close(own.backend);
            ranks_leave(&own.ranks);
            return STATUS_OK;
        });
        for (int r = 0; r < count; r++)
            for (int peer = 0; peer < count; peer++)
                if (sockets[r][peer]) close(sockets[r][peer]);
    }
};
