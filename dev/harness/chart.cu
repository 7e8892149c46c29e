// A panel for each ladder and a bar for each variant, as long as its rate.
#include <algorithm>

#include "dev/harness/svg.h"

constexpr double MARGIN = 16, BARS_AT = 236, BARS_WIDTH = 420, ROW = 24;

static void draw_row(Svg &svg, double y, const Results &results, const Result &result,
                     double full_rate) {
    svg.label(MARGIN, y + 12, text("%d  %s", result.number, result.name.c_str()));
    if (!result.timed()) {
        const bool failed = result.outcome == FAILED;
        svg.label(BARS_AT, y + 12, failed ? "failed" : "skipped: " + result.why.substr(0, 80),
                  failed ? RED : FAINT);
        return;
    }
    const char *colour = result.origin == OURS           ? BLUE
                         : result.origin == LIBRARY_CALL ? GREY
                                                         : ORANGE;
    const auto length = [&](TimeSummary timing) {
        return std::max(1.0, BARS_WIDTH * result.rate(timing) / full_rate);
    };
    svg.box(BARS_AT, y, length(result.hot), 12, colour);
    svg.box(BARS_AT, y + 13, length(result.cold), 4, colour, 0.45);
    svg.label(Svg::WIDTH - 96, y + 12, figure(result.rate(result.hot)) + " " + results.unit, INK,
              "end");
    if (result.shape == results.shape)
        svg.label(Svg::WIDTH - MARGIN, y + 12, duration(result.hot.seconds), FAINT, "end");
    else
        svg.label(BARS_AT + length(result.hot) + 8, y + 12, "on " + result.shape, FAINT);
}

// Returns where the next panel starts.
static double draw_panel(Svg &svg, double y, const Results &results) {
    double fastest = 0;
    for (const Result &result : results.variants)
        if (result.timed())
            fastest = std::max({fastest, result.rate(result.hot), result.rate(result.cold)});
    const bool ceiling_in_sight = fastest > results.ceiling / 5;
    const double full_rate = ceiling_in_sight ? std::max(fastest, results.ceiling) : fastest;

    svg.label(MARGIN, y + 12, results.title + ": " + results.shape, INK, "start", true);
    svg.label(Svg::WIDTH - MARGIN, y + 12,
              "ceiling " + figure(results.ceiling) + " " + results.unit, FAINT, "end");
    const double top = y += ROW;
    for (const Result &result : results.variants)
        draw_row(svg, y, results, result, full_rate), y += ROW;
    if (ceiling_in_sight) {
        const double x = BARS_AT + BARS_WIDTH * results.ceiling / full_rate;
        svg.line({{x, top - 5}, {x, y - 2}}, INK, true);
    }
    if (!results.note.empty()) svg.label(MARGIN, y + 12, results.note, FAINT), y += ROW;
    svg.box(MARGIN, y + 3, Svg::WIDTH - 2 * MARGIN, 1, RULE);
    return y + 14;
}

std::string bar_chart(const Findings &findings) {
    Svg svg;
    double y = MARGIN;
    for (const Results &results : findings.ladders) y = draw_panel(svg, y, results);
    svg.label(MARGIN, y + 10,
              findings.device + ". Thick bars: hot cache. Thin: cold. Dashes: the ceiling.", FAINT);
    double x = Svg::WIDTH - 240;
    for (const auto &[name, colour] :
         {std::pair{"rung", BLUE}, {"library", GREY}, {"shipped", ORANGE}}) {
        svg.box(x, y, 11, 11, colour);
        svg.label(x + 16, y + 10, name, FAINT);
        x += 78;
    }
    return svg.document(y + 24);
}
