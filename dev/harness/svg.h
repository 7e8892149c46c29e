// Just enough SVG for the charts.
#pragma once

#include "dev/harness/results.h"

constexpr const char *INK = "#1f2328", *FAINT = "#6e7781", *RULE = "#d8dee4", *BLUE = "#2f6fb7",
                     *ORANGE = "#d9730d", *GREY = "#8c959f", *RED = "#cf222e";

struct Svg {
    static constexpr int WIDTH = 860;
    std::string body;

    void label(double x, double y, const std::string &words, const char *colour = INK,
               const char *anchor = "start", bool bold = false) {
        body += text("<text x='%.1f' y='%.1f' fill='%s' text-anchor='%s'%s>", x, y, colour, anchor,
                     bold ? " font-weight='bold'" : "");
        for (char c : words)
            body += c == '<' || c == '>' || c == '&' ? text("&#%d;", c) : std::string{c};
        body += "</text>\n";
    }

    void box(double x, double y, double width, double height, const char *colour,
             double opacity = 1) {
        body +=
            text("<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f' fill='%s' opacity='%g'/>\n", x,
                 y, width, height, colour, opacity);
    }

    void line(const std::vector<std::pair<double, double>> &points, const char *colour,
              bool dashed = false) {
        body += "<polyline points='";
        for (const auto &[x, y] : points) body += text("%.1f,%.1f ", x, y);
        body += text("' fill='none' stroke='%s' stroke-width='1.5'%s/>\n", colour,
                     dashed ? " stroke-dasharray='4 3'" : "");
    }

    std::string document(double height) const {
        return text(
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%.0f' "
            "viewBox='0 0 %d %.0f' font-family='Helvetica, Arial, sans-serif' "
            "font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n",
            WIDTH, height, WIDTH, height, body.c_str());
    }
};
