#include "dev/harness/results.h"

#include <algorithm>
#include <cmath>
#include <cstdarg>

std::string text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *chars = nullptr;
    const int length = vasprintf(&chars, format, arguments);
    va_end(arguments);
    if (length < 0) throw std::bad_alloc();
    std::string result = chars;
    free(chars);
    return result;
}

std::string figure(double value) {
    const int decimals = value > 0 ? 2 - int(floor(log10(value))) : 0;
    return text("%.*f", std::clamp(decimals, 0, 6), value);
}

std::string duration(double seconds) {
    return seconds < 1e-2 ? figure(seconds * 1e6) + " us" : figure(seconds * 1e3) + " ms";
}

TimeSummary summarise(std::vector<double> seconds) {
    std::sort(seconds.begin(), seconds.end());
    const size_t last = seconds.size() - 1;
    const double median = (seconds[last / 2] + seconds[(last + 1) / 2]) / 2;
    return {median, (seconds[last - last / 4] - seconds[last / 4]) / median};
}

static std::string bits_text(const Result &result) {
    if (result.bits == BITS_BY_SETTING) return "by " + result.knob;
    return result.bits == BITS_SAME ? "same" : "vary";
}

static std::string timing_text(TimeSummary timing) {
    return text("%10s %5.1f%%", duration(timing.seconds).c_str(), 100 * timing.spread);
}

static void print_row(FILE *file, const Results &results, const Result &result) {
    fprintf(file, "%2d %-30s ", result.number, result.name.c_str());
    if (result.outcome != PASSED) {
        fprintf(file, "%s: %s\n", result.outcome == FAILED ? "FAIL" : "SKIP", result.why.c_str());
        return;
    }
    fprintf(file, "%7.2g %-8s", result.error, bits_text(result).c_str());
    if (result.timed()) {
        const double rate = result.rate(result.hot);
        const std::string ratio =
            results.yardstick_rate ? figure(rate / results.yardstick_rate) + "x" : "-";
        fprintf(file, "%s%s %8s %6.1f%% %9s", timing_text(result.hot).c_str(),
                timing_text(result.cold).c_str(), figure(rate).c_str(),
                100 * rate / results.ceiling, ratio.c_str());
        if (!result.knob.empty()) fprintf(file, "  %s %d", result.knob.c_str(), result.setting);
        if (result.shape != results.shape) fprintf(file, "  on %s", result.shape.c_str());
    }
    fputc('\n', file);
}

void print_table(FILE *file, const Results &results) {
    fprintf(file, "\n%s: %s\n", results.title.c_str(), results.shape.c_str());
    if (results.ceiling)
        fprintf(file, "ceiling: %s %s by %s; ratios are to \"%s\"\n",
                figure(results.ceiling).c_str(), results.unit.c_str(), results.ceiling_name.c_str(),
                results.yardstick.c_str());
    if (!results.note.empty()) fprintf(file, "%s\n", results.note.c_str());
    fprintf(file, " # %-30s %7s %-8s", "variant", "error", "bits");
    if (results.ceiling)
        fprintf(file, "%10s %6s%10s %6s %8s %7s %9s", "hot", "spread", "cold", "spread",
                results.unit.c_str(), "ceiling", "ratio");
    fputc('\n', file);
    for (const Result &result : results.variants) print_row(file, results, result);
    fflush(file);
}

template <class Item, class Convert>
static json_t *array_of(const std::vector<Item> &items, Convert convert) {
    json_t *array = json_array();
    for (const Item &item : items) json_array_append_new(array, convert(item));
    return array;
}

static json_t *result_json(const Results &results, const Result &result) {
    const char *outcomes[] = {"passed", "failed", "skipped"};
    json_t *object = json_pack("{si ss ss}", "number", result.number, "name", result.name.c_str(),
                               "outcome", outcomes[result.outcome]);
    const auto set = [&](const char *key, json_t *value) {
        json_object_set_new(object, key, value);
    };
    if (result.outcome != PASSED) return set("why", json_string(result.why.c_str())), object;
    set("error", json_real(result.error));
    set("bits", json_string(bits_text(result).c_str()));
    if (!result.timed()) return object;
    set("shape", json_string(result.shape.c_str()));
    for (const auto &[key, timing] : {std::pair{"hot", result.hot}, {"cold", result.cold}})
        set(key, json_pack("{sf sf sf}", "us", timing.seconds * 1e6, "spread", timing.spread,
                           "rate", result.rate(timing)));
    set("share_of_ceiling", json_real(result.rate(result.hot) / results.ceiling));
    if (results.yardstick_rate)
        set("ratio", json_real(result.rate(result.hot) / results.yardstick_rate));
    if (result.knob.empty()) return object;
    set(result.knob.c_str(), json_integer(result.setting));
    set("sweep", array_of(result.sweep, [&](std::pair<int, double> tried) {
            return json_pack("{si sf}", result.knob.c_str(), tried.first, "us", tried.second * 1e6);
        }));
    return object;
}

json_t *to_json(const Findings &findings) {
    json_t *ladders = array_of(findings.ladders, [](const Results &r) {
        return json_pack(
            "{ss ss ss ss sf ss so}", "title", r.title.c_str(), "shape", r.shape.c_str(), "note",
            r.note.c_str(), "unit", r.unit.c_str(), "ceiling", r.ceiling, "ratios_to",
            r.yardstick.c_str(), "variants",
            array_of(r.variants, [&](const Result &result) { return result_json(r, result); }));
    });
    return json_pack("{ss ss so}", "experiment", findings.experiment.c_str(), "device",
                     findings.device.c_str(), "ladders", ladders);
}
