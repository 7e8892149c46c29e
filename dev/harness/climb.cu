// Takes each variant of a ladder through its checks and, if it passes them all, its timing.
#include <algorithm>
#include <map>

#include "dev/harness/harness.cuh"

namespace {

struct Turn {
    const Bench &bench;
    const Ladder::RunRung &run;
    const Rung &rung;
    Result &result;
    int setting = 0;
    std::map<int, uint64_t> bits_at = {};

    std::function<void()> once() const {
        return [this] { run(result.number - 1, setting); };
    }

    void check() {
        const Inspection found = bench.check(once(), fmax(bench.tolerance, rung.tolerance));
        result.error = fmax(result.error, found.error);
        if (bits_at.emplace(setting, found.bits).first->second != found.bits)
            result.bits = BITS_VARY;
        if (bits_at.begin()->second != found.bits)
            result.bits = std::max(result.bits, BITS_BY_SETTING);
    }

    void check_every_setting() {
        for (int each : rung.kind.settings) setting = each, check(), check();
    }

    void time() {
        double fastest = INFINITY;
        for (int each : rung.kind.settings) {
            setting = each;
            bench.restore();
            double seconds = time_once(once());
            if (seconds < 5e-3) seconds = time_hot(bench, once(), seconds, 3).seconds * bench.steps;
            result.sweep.emplace_back(each, seconds / bench.steps);
            if (seconds < fastest) fastest = seconds, result.setting = each;
        }
        setting = result.setting;
        const int samples = std::clamp(int(0.05 / fastest), 5, 21);
        const TimeSummary hot = time_hot(bench, once(), fastest, samples);
        const TimeSummary cold = time_cold(bench, once(), samples);
        check();
        result.hot = hot, result.cold = cold;
    }
};

void stop(Result &result, const Stop &reason, const std::string &where) {
    result.outcome = reason.outcome;
    result.why = reason.outcome == FAILED ? reason.why + " (" + where + ")" : reason.why;
    result.hot = result.cold = {};
    cudaGetLastError();
}

// A failed variant may have spoiled the bench, so each turn after one gets a new bench.
class BenchHolder {
    const Ladder &ladder;
    size_t size;
    std::unique_ptr<Bench> bench;
    Ladder::RunRung run;

  public:
    BenchHolder(const Ladder &ladder, size_t size) : ladder(ladder), size(size) {}

    const Bench &open() {
        if (run) return *bench;
        if (cudaDeviceSynchronize() != cudaSuccess)
            throw Stop{SKIPPED, "an earlier variant crashed the GPU"};
        bench = std::make_unique<Bench>();
        run = ladder.prepare(*bench, size);
        must(cudaGetLastError());
        return *bench;
    }

    void take_turn(Results &results, Result &result, bool timed) {
        const Rung &rung = ladder.rungs[result.number - 1];
        std::unique_ptr<Turn> turn;
        try {
            turn.reset(new Turn{open(), run, rung, result});
            result.shape = results.shape = bench->shape;
            result.work = ladder.ceiling.arithmetic ? bench->operations / 1e12 : bench->bytes / 1e9;
            results.note = bench->note;
            turn->check_every_setting();
            if (timed) turn->time();
        } catch (const Stop &reason) {
            std::string where = turn ? bench->shape : "while preparing";
            if (turn && *rung.kind.knob) where += text(", %s %d", rung.kind.knob, turn->setting);
            stop(result, reason, where);
            if (reason.outcome == FAILED) run = nullptr, bench = nullptr;
        }
    }
};

double ceiling_rate(const Ceiling &ceiling) {
    static std::map<std::string, double> known;
    double &rate = known[ceiling.name];
    if (!rate) rate = ceiling.measure();
    return rate;
}

} // namespace

Results climb(const Ladder &ladder, const Options &options) {
    Results results = {ladder.title};
    results.unit = ladder.ceiling.arithmetic ? "TFLOP/s" : "GB/s";
    results.ceiling_name = ladder.ceiling.name;
    if (!options.check_only) results.ceiling = ceiling_rate(ladder.ceiling);

    // The yardstick runs even when another variant is asked for, since ratios need it.
    int yardstick = 1, count = int(ladder.rungs.size());
    for (int number = 1; number <= count; number++)
        if (ladder.rungs[number - 1].kind.origin == LIBRARY_CALL) yardstick = number;
    const auto asked_for = [&](int number) { return !options.only || number == options.only; };
    std::vector<Result> all;
    for (int number = 1; number <= count; number++) {
        const Rung &rung = ladder.rungs[number - 1];
        if (!asked_for(number) && (number != yardstick || options.check_only)) continue;
        all.push_back({number, rung.name, rung.kind.origin});
        all.back().knob = rung.kind.knob;
    }

    const size_t last = ladder.sizes - 1, before_last = last ? last - 1 : 0;
    for (size_t size = 0; size <= (options.check_only ? before_last : last); size++) {
        BenchHolder holder(ladder, size);
        for (Result &result : all) {
            const size_t timed = ladder.rungs[result.number - 1].kind.slow ? before_last : last;
            if (result.outcome == PASSED && size <= timed)
                holder.take_turn(results, result, size == timed && !options.check_only);
        }
    }

    // A library that this machine cannot run gives way to the first variant.
    results.yardstick = ladder.rungs[yardstick - 1].name;
    for (const Result &result : all) {
        if (result.timed() && (result.number == 1 || result.number == yardstick))
            results.yardstick = result.name, results.yardstick_rate = result.rate(result.hot);
        if (asked_for(result.number)) results.variants.push_back(result);
    }
    return results;
}
