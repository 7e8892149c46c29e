// What the harness found, and the three ways of showing it. Nothing here touches the GPU.
#pragma once

#include <jansson.h>

#include <cstdio>
#include <string>
#include <vector>

enum Grade { PASSED, FAILED, SKIPPED };
enum Bits { BITS_SAME, BITS_BY_SETTING, BITS_VARY };
enum Origin { OURS, LIBRARY_CALL, SHIPPED_KERNEL };

struct TimeSummary {
    double seconds = 0; // the median; 0 if not timed
    double spread = 0;  // the interquartile range over the median
};

struct Result {
    int number;
    std::string name;
    Origin origin = OURS;
    Grade outcome = PASSED;
    std::string why = {}; // it failed or was skipped
    double error = 0;
    Bits bits = BITS_SAME;

    std::string shape = {}, knob = {};
    std::vector<std::pair<int, double>> sweep = {}; // each setting and its seconds
    int setting = 0;                                // the fastest
    double work = 0;                                // gigabytes or teraflops in a step
    TimeSummary hot = {}, cold = {};

    bool timed() const { return hot.seconds > 0; }
    double rate(TimeSummary timing) const { return work / timing.seconds; }
};

struct Results {
    std::string title, shape = {}, note = {};
    std::string unit = {}, ceiling_name = {};
    double ceiling = 0;
    std::string yardstick = {}; // the library's variant, or else the first
    double yardstick_rate = 0;
    std::vector<Result> variants = {};
};

struct Findings {
    std::string experiment, device;
    std::vector<Results> ladders;
};

std::string text(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Three significant digits or more, and never an exponent.
std::string figure(double value);
std::string duration(double seconds);
TimeSummary summarise(std::vector<double> seconds);

void print_table(FILE *, const Results &);
json_t *to_json(const Findings &);
std::string bar_chart(const Findings &);
