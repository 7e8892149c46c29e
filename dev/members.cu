// Many nets at once, as seeds, folds and sweeps need them. One small net leaves most of the card
// idle, and each rung fills more of it. Times are for one step of all the nets.
#include <future>

#include "dev/harness/training.cuh"

// 1. One net after another, each with the whole card to itself.
static void in_turn(const SharedProblem &run, int) {
    for (int member = 0; member < run->plan.members; member++)
        train(*run, backend_of(*run, 0, nullptr));
}

// Deals the turns out among host threads, each with the back end that open(thread) gives.
template <class Open>
static void side_by_side(StepProblem &run, int turns, int threads, Open open) {
    if (being_checked()) threads = 1; // they would all write the same outputs
    std::vector<std::future<void>> running;
    for (int thread = 0; thread < threads; thread++)
        running.push_back(std::async(std::launch::async, [=, &run, backend = open(thread)] {
            for (int turn = thread; turn < turns; turn += threads) train(run, backend);
        }));
    for (auto &thread : running) thread.get();
}

// 2. A host thread and a stream for each of several nets. Their kernels overlap, but the card can
// only start about one a microsecond.
static void streams(const SharedProblem &run, int threads) {
    side_by_side(*run, run->plan.members, threads,
                 [&](int thread) { return backend_of(*run, thread, nullptr); });
}

// As in the trainer, members that take turns share two back ends.
static void in_seats(StepProblem &run, int number, const char *path) {
    const int members = run.plan.members;
    const int turns = ceil_div(members, backend_of(run, number, path, members)->seats);
    side_by_side(run, turns, min_int(turns, PAIRED_BACKENDS),
                 [&](int thread) { return backend_of(run, number + thread, path, members); });
}

// 3. Each launch serves many nets, one for each blockIdx.y. That leaves the update's traffic.
static void shared_layers(const SharedProblem &run, int) { in_seats(*run, 100, "layers"); }

// 4. A small net fits one SM, which takes its whole batch forward and back.
static void one_block_each(const SharedProblem &run, int) { in_seats(*run, 200, "rows"); }

// 4. A larger net's weights and moments fit a few SMs, and stay there for the whole call.
static void state_on_chip(const SharedProblem &run, int) { in_seats(*run, 300, "tiles"); }

int main(int argc, char **argv) {
    const std::vector<NetShape> small = {{{3, 33, 1}, 257, 5}, {{32, 64, 64, 16}, 256, 128}};
    const std::vector<NetShape> middle = {{{301, 170, 37}, 99, 3}, {{784, 256, 128, 10}, 256, 32}};
    std::vector<Variant<SharedProblem>> variants = {
        {"one after another", in_turn},
        {"a stream each", streams, {OURS, "threads", {4, 16}}},
        {"shared launches", shared_layers, SHIPPED},
        {"a block each", one_block_each, SHIPPED},
    };
    const Ladder small_nets = ladder("small nets", prepare, small, variants, BF16_CEILING);
    variants.back() = {"state on chip", state_on_chip, SHIPPED};
    const Ladder middle_nets = ladder("middle nets", prepare, middle, variants, BF16_CEILING);
    return run_experiment(argc, argv, {small_nets, middle_nets});
}
