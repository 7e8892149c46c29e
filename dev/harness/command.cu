// The command line that all experiments share.
#include <getopt.h>

#include <algorithm>
#include <cerrno>

#include "dev/harness/harness.cuh"

static const char USAGE[] = "Usage: %s [NUMBER] [WORD...] [--check] [--json] [--svg FILE]\n"
                            "  NUMBER      run that variant alone\n"
                            "  WORD        run only the ladders whose title has it\n"
                            "  --check     check on the small sizes and time nothing\n"
                            "  --json      print JSON, and send the tables to stderr\n"
                            "  --svg FILE  put the chart there instead of beside the program\n";

Options read_options(int argc, char **argv) {
    const option known[] = {{"check", no_argument, nullptr, 'c'},
                            {"json", no_argument, nullptr, 'j'},
                            {"svg", required_argument, nullptr, 's'},
                            {"help", no_argument, nullptr, 'h'},
                            {}};
    Options options = {basename(argv[0]), text("%s.svg", argv[0])};
    optind = 0;
    for (int flag; (flag = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
        if (flag == 'c') options.check_only = true;
        if (flag == 'j') options.json = true;
        if (flag == 's') options.svg = optarg;
        if (flag == 'h') printf(USAGE, argv[0]), exit(0);
        if (flag == '?') fprintf(stderr, USAGE, argv[0]), exit(2);
    }
    for (int i = optind; i < argc; i++) {
        char *end;
        const long number = strtol(argv[i], &end, 10);
        if (*end) {
            options.words.push_back(argv[i]);
        } else if (number > 0 && number < 1000 && !options.only) {
            options.only = int(number);
        } else {
            fprintf(stderr, "%s: give one variant's number, counting from 1\n", argv[0]);
            exit(2);
        }
    }
    return options;
}

bool publish(const Options &options, json_t *json, const std::string &chart) {
    bool written = true;
    if (options.json)
        written = json_dumpf(json, stdout, JSON_INDENT(1) | JSON_REAL_PRECISION(5)) == 0 &&
                  puts("") >= 0 && fflush(stdout) == 0;
    json_decref(json);
    if (!written) fprintf(stderr, "%s: cannot write the JSON\n", options.name.c_str());
    if (chart.empty()) return written;

    FILE *file = fopen(options.svg.c_str(), "w");
    if (!file || (fputs(chart.c_str(), file) < 0) + (fclose(file) != 0)) {
        fprintf(stderr, "cannot write %s: %s\n", options.svg.c_str(), strerror(errno));
        return false;
    }
    fprintf(stderr, "\nchart: %s\n", options.svg.c_str());
    return written;
}

static bool chosen(const Ladder &ladder, const Options &options) {
    return size_t(options.only) <= ladder.rungs.size() &&
           std::all_of(options.words.begin(), options.words.end(), [&](const std::string &word) {
               return ladder.title.find(word) != std::string::npos;
           });
}

static int refuse_choice(const Options &options, const std::vector<Ladder> &ladders) {
    fprintf(stderr, "%s has no such variant. It has:\n", options.name.c_str());
    for (const Ladder &ladder : ladders) {
        fprintf(stderr, "%s\n", ladder.title.c_str());
        for (size_t i = 0; i < ladder.rungs.size(); i++)
            fprintf(stderr, "%3zu %s\n", i + 1, ladder.rungs[i].name);
    }
    return 2;
}

int run_experiment(int argc, char **argv, const std::vector<Ladder> &ladders) {
    const Options options = read_options(argc, argv);
    const auto is_chosen = [&](const Ladder &ladder) { return chosen(ladder, options); };
    if (std::none_of(ladders.begin(), ladders.end(), is_chosen))
        return refuse_choice(options, ladders);
    if (cuda_device_count() == 0) {
        fprintf(stderr, "%s needs a GPU: %s\n", options.name.c_str(), error_message());
        return 1;
    }

    FILE *tables = options.json ? stderr : stdout;
    Findings findings = {options.name, {}, {}};
    int outcomes[3] = {};
    try {
        findings.device = card().name;
        fprintf(tables, "%s on %s\n", options.name.c_str(), card().name);
        for (const Ladder &ladder : ladders) {
            if (!is_chosen(ladder)) continue;
            print_table(tables, findings.ladders.emplace_back(climb(ladder, options)));
            for (const Result &result : findings.ladders.back().variants)
                outcomes[result.outcome]++;
        }
    } catch (const Stop &reason) {
        fprintf(stderr, "%s: cannot measure the card: %s\n", argv[0], reason.why.c_str());
        outcomes[FAILED]++;
    }
    const bool published =
        publish(options, to_json(findings), options.check_only ? "" : bar_chart(findings));
    return published && outcomes[PASSED] && !outcomes[FAILED] ? 0 : 1;
}
