// What an experiment includes. dev/vector_add.cu shows all of it in use.
#pragma once

#include <memory>

#include "dev/harness/timing.cuh"

// How a variant is tried. It is checked at every setting of its knob, and timed at the fastest.
struct VariantKind {
    Origin origin = OURS;
    const char *knob = "";
    std::vector<int> settings = {BLOCK};
    bool slow = false; // timed on the size before the last, which it is spared
};

inline const VariantKind FIXED, LIBRARY = {LIBRARY_CALL}, SHIPPED = {SHIPPED_KERNEL};
inline const VariantKind BLOCK_SIZES = {OURS, "block", {64, 128, 256, 512, 1024}};
inline const VariantKind SLOW = {OURS, "", {BLOCK}, true};

struct Rung {
    const char *name;
    VariantKind kind;
    double tolerance; // for a variant that approximates, when more than the bench's
};

// `run` queues its work on the default stream, and need not wait for it.
template <class Problem>
struct Variant {
    using RunRung = void (*)(const Problem &, int setting);
    Rung rung;
    RunRung run;

    Variant(const char *name, RunRung run, const VariantKind &kind = FIXED, double tolerance = 0)
        : rung{name, kind, tolerance}, run(run) {}
};

// A problem's variants, with its type taken out so that the harness is compiled once.
struct Ladder {
    using RunRung = std::function<void(size_t rung, int setting)>;

    std::string title;
    Ceiling ceiling;
    std::vector<Rung> rungs;
    size_t sizes;
    std::function<RunRung(Bench &, size_t size)> prepare;
};

// All `sizes` are checked, and the last is timed.
template <class Problem, class Size>
Ladder ladder(std::string title, Problem (*prepare)(Bench &, Size), std::vector<Size> sizes,
              std::vector<Variant<Problem>> variants, Ceiling ceiling = COPY_CEILING) {
    Ladder result = {title, ceiling, {}, sizes.size(), {}};
    for (const auto &variant : variants) result.rungs.push_back(variant.rung);
    result.prepare = [=](Bench &bench, size_t size) {
        const Problem problem = prepare(bench, sizes[size]);
        return [=](size_t rung, int setting) { variants[rung].run(problem, setting); };
    };
    return result;
}

struct Options {
    std::string name, svg; // the experiment's, and where its chart goes
    int only = 0;          // one variant's number
    std::vector<std::string> words = {};
    bool json = false, check_only = false;
};

// Exits after --help, or with 2 after a wrong call.
Options read_options(int argc, char **argv);

Results climb(const Ladder &, const Options &);

// Prints `json` if asked to, frees it, and writes the chart unless it is empty. False on failure.
bool publish(const Options &, json_t *json, const std::string &chart);

// An experiment's main. Returns 0 if some variant passed and none failed.
int run_experiment(int argc, char **argv, const std::vector<Ladder> &);

// As many threads as the card holds at once, in blocks of `block`.
inline int resident_blocks(int block) {
    return card().multiProcessorCount * max_int(1, card().maxThreadsPerMultiProcessor / block);
}

// The default stream, as the shipped launchers take it.
inline Queue default_queue() {
    static const Queue queue = [] {
        Queue found = {};
        if (card_find(&found.card, 0)) decline(error_message());
        return found;
    }();
    return queue;
}
