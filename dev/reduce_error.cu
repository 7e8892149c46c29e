// How wrong is an average over n ranks? Each rank scales its term, the terms are added in a narrow
// type, and the result is held against the scaled sum in double. The worst distance, in units in
// the last place (ulps), is fitted by 1 + coef * n^power with the method of nccl-tests.
//
// Rounding to nearest is the same on every processor, so this one runs on the host.
#include <algorithm>

#include "dev/harness/harness.cuh"
#include "dev/harness/svg.h"
#include "dev/reduce_error.h"

struct Type {
    ErrorType id;
    const char *name;
    int digits, most_ranks; // past 2^digits terms, a sequential sum stops growing
    double published_power;
};

constexpr Type TYPES[] = {{ERROR_FP32, "fp32", 24, 1 << 14, 0.51},
                          {ERROR_FP16, "fp16", 11, 1 << 10, 0.91},
                          {ERROR_BF16, "bf16", 8, 1 << 7, 0.91}};
constexpr const char *ORDER_NAMES[] = {"sequential", "tree"};

// A double's bits, rounded to nearest even at the type's last place and counted in such places.
// All samples stay within every type's normal range.
static int64_t places(const Type &type, double value) {
    const int dropped = 53 - type.digits;
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits + (int64_t(1) << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static double rounded(const Type &type, double value) {
    const int64_t bits = places(type, value) << (53 - type.digits);
    memcpy(&value, &bits, sizeof value);
    return value;
}

// The worst distance seen at each number of ranks.
using ErrorCurve = std::vector<int>;

// One sequence of terms, judged after each. Random terms round up as often as down, so their errors
// grow as a root. Equal terms round the same way each time, so theirs grow in proportion.
static void sample(ErrorCurve (&worst)[ERROR_ORDERS], const Type &type, uint32_t key, int ranks,
                   bool equal_terms) {
    const double scale = rounded(type, 1 / (2 + 16.0 * random_unit(~key, 0)));
    double exact = 0, sequential = 0, subtree[16];
    for (int n = 1, depth = 0; n <= ranks; n++) {
        const double value = equal_terms ? 1 : rounded(type, 0.01 + random_unit(key, n));
        const double term = rounded(type, scale * value);
        exact += value;
        sequential = rounded(type, sequential + term);

        subtree[depth++] = term; // term n closes one subtree for each trailing zero of n
        for (int bits = n; bits % 2 == 0; bits /= 2, depth--)
            subtree[depth - 2] = rounded(type, subtree[depth - 2] + subtree[depth - 1]);
        double tree = subtree[depth - 1];
        for (int i = depth - 2; i >= 0; i--) tree = rounded(type, subtree[i] + tree);

        const double sums[] = {sequential, tree};
        for (int order = 0; order < ERROR_ORDERS; order++) {
            const int distance = abs(places(type, sums[order]) - places(type, scale * exact));
            worst[order][n] = std::max(worst[order][n], distance);
        }
    }
}

// Long sequences find the power. Many short ones find the rare worst cases among the few ranks
// that tests use. As in nccl-tests, only the 16-bit types meet equal terms.
static void sample_all(ErrorCurve (&worst)[ERROR_ORDERS], const Type &type) {
    constexpr int LONG = 4096, SHORT = 1 << 21, FEW_RANKS = 8;
    for (ErrorCurve &curve : worst) curve.assign(type.most_ranks + 1, 0);
#pragma omp parallel
    {
        ErrorCurve own[] = {ErrorCurve(type.most_ranks + 1), ErrorCurve(type.most_ranks + 1)};
#pragma omp for schedule(static, 64)
        for (int i = 0; i < LONG + SHORT; i++)
            sample(own, type, random_bits(type.id, i), i < LONG ? type.most_ranks : FEW_RANKS,
                   type.id != ERROR_FP32 && i % 2);
#pragma omp critical
        for (int order = 0; order < ERROR_ORDERS; order++)
            for (int n = 1; n <= type.most_ranks; n++)
                worst[order][n] = std::max(worst[order][n], own[order][n]);
    }
    for (ErrorCurve &curve : worst)
        for (int n = 2; n <= type.most_ranks; n++) curve[n] = std::max(curve[n], curve[n - 1]);
}

// The mean of log(1 + worst) / log(n). nccl-tests takes it over several rounds, and carries the
// worst error from each into the next, so from the second on every n sees that of the most ranks.
static double mean_power(const ErrorCurve &worst, int rounds) {
    const int most = int(worst.size()) - 1;
    double sum = 0;
    for (int n = 2; n <= most; n++)
        sum += (log1p(worst[n]) + (rounds - 1) * log1p(worst[most])) / log(n);
    return sum / rounds / (most - 1);
}

struct Fit {
    ErrorModel model;
    double one_round_power;
    bool covered; // by the constants in dev/reduce_error.h
};

static Fit fit(const ErrorCurve &worst, const Type &type, ErrorOrder order) {
    const double power = round(100 * mean_power(worst, 1 + (1 << 14) / type.most_ranks)) / 100;
    Fit result = {{0, power}, mean_power(worst, 1), true};
    for (int n = 2; n <= type.most_ranks; n++) {
        result.model.coef =
            fmax(result.model.coef, ceil(100 * (worst[n] - 1) / pow(n, power)) / 100);
        result.covered &= worst[n] <= reduce_error_ulps(type.id, order, n);
    }
    return result;
}

// Both axes are logarithmic: ranks from 2, and ulps from 1 to 1024.
static void draw(Svg &svg, const Type &type, const ErrorCurve (&worst)[ERROR_ORDERS]) {
    constexpr double WIDTH = 220, BOTTOM = 250, PER_DOUBLING = 20;
    const double left = 56 + 280 * type.id;
    const auto point = [&](int n, double ulps) {
        return std::pair{left + WIDTH * log2(n / 2.0) / log2(type.most_ranks / 2.0),
                         BOTTOM - PER_DOUBLING * log2(fmax(ulps, 1))};
    };
    svg.label(left, 28, text("%s: worst error in ulps", type.name), INK, "start", true);
    for (int ulps = 1; ulps <= 1024; ulps *= 4) {
        svg.box(left, point(2, ulps).second, WIDTH, 1, RULE);
        svg.label(left - 6, point(2, ulps).second + 4, text("%d", ulps), FAINT, "end");
    }
    for (int n = 2; n <= type.most_ranks; n *= 8)
        svg.label(point(n, 1).first, BOTTOM + 18, text("%d", n), FAINT, "middle");
    svg.label(left + WIDTH / 2, BOTTOM + 36, "ranks", FAINT, "middle");
    for (ErrorOrder order : {ERROR_SEQUENTIAL, ERROR_TREE}) {
        const char *colour = order == ERROR_TREE ? ORANGE : BLUE;
        const ErrorModel model = fit(worst[order], type, order).model;
        std::vector<std::pair<double, double>> seen, bound;
        for (int n = 2; n <= type.most_ranks; n += 1 + n / 16) {
            seen.push_back(point(n, worst[order][n]));
            bound.push_back(point(n, 1 + model.coef * pow(n, model.power)));
        }
        svg.line(seen, colour);
        svg.line(bound, colour, true);
        svg.label(left, BOTTOM + 58 + 18 * order,
                  text("%s, dashed: 1 + %.2f n^%.2f", ORDER_NAMES[order], model.coef, model.power),
                  colour);
    }
}

int main(int argc, char **argv) {
    const Options options = read_options(argc, argv);
    if (options.only || !options.words.empty())
        return fprintf(stderr, "%s has no variants to choose from\n", argv[0]), 2;
    FILE *table = options.json ? stderr : stdout;
    fprintf(table, "type order       coef power published one round  worst at 2, 4, 8, most\n");
    json_t *fits = json_array();
    Svg svg;
    bool covered = true;
    for (const Type &type : TYPES) {
        ErrorCurve worst[ERROR_ORDERS];
        sample_all(worst, type);
        draw(svg, type, worst);
        for (ErrorOrder order : {ERROR_SEQUENTIAL, ERROR_TREE}) {
            const ErrorCurve &curve = worst[order];
            const Fit found = fit(curve, type, order);
            const std::string published =
                order == ERROR_TREE ? "-" : text("%.2f", type.published_power);
            fprintf(table, "%s %-10s %5.2f %5.2f %9s %9.2f  %d, %d, %d, %d at %d%s\n", type.name,
                    ORDER_NAMES[order], found.model.coef, found.model.power, published.c_str(),
                    found.one_round_power, curve[2], curve[4], curve[8], curve.back(),
                    type.most_ranks, found.covered ? "" : "  FAIL: past dev/reduce_error.h");
            json_array_append_new(fits, json_pack("{ss ss sf sf sf sb}", "type", type.name, "order",
                                                  ORDER_NAMES[order], "coef", found.model.coef,
                                                  "power", found.model.power, "one_round_power",
                                                  found.one_round_power, "covered", found.covered));
            covered &= found.covered;
        }
    }
    json_t *json = json_pack("{ss so}", "experiment", "reduce_error", "fits", fits);
    return publish(options, json, options.check_only ? "" : svg.document(342)) && covered ? 0 : 1;
}
