#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/suggest.h"
#include "cli/cli.h"

int complain(int code, const char *format, ...) {
    const int rank = mlpc_rank(joined_ranks);
    if (rank && !mlpc_ranks_lost(joined_ranks)) return code;
    char message[2 * PATH_MAX]; /* written at once, as ranks share the stream */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (rank)
        fprintf(stderr, "mlpc on rank %d: %s\n", rank, message);
    else
        fprintf(stderr, "mlpc: %s\n", message);
    return code;
}

int exit_code(mlpc_status status) {
    if (status == MLPC_OK) return EXIT_SUCCESS;
    return complain(status == MLPC_USAGE ? EXIT_USAGE : EXIT_FAILURE, "%s", mlpc_error());
}

void log_to(const char *lines, void *stream) { fputs(lines, stream); }

static const mlpc_option *find_option(const char *name) {
    const mlpc_option *option = NULL;
    for (int i = 0; (option = mlpc_option_at(i)) && strcmp(option->name, name) != 0;) i++;
    return option;
}

static int refuse_flag(const Command *command, const char *name) {
    Suggestion meant = {.typed = name};
    const mlpc_option *option = NULL;
    for (int i = 0; (option = mlpc_option_at(i)); i++)
        if (option->commands & command->bit) suggest(&meant, option->name);
    if (meant.nearest)
        return complain(EXIT_USAGE, "%s does not take --%s: did you mean --%s?", command->name,
                        name, meant.nearest);
    return complain(EXIT_USAGE, "%s does not take --%s; see mlpc %s --help", command->name, name,
                    command->name);
}

/* Reads "--name", "--name value" or "--name=value" at *word, and moves to the last word used. */
static int read_flag(const Command *command, mlpc_settings *settings, char ***word) {
    char *name = **word + strspn(**word, "-"), *equals = strchr(name, '=');
    if (equals) *equals = '\0';
    const mlpc_option *option = find_option(name);
    if (!option || !(option->commands & command->bit)) return refuse_flag(command, name);
    if (!option->value) {
        if (equals) return complain(EXIT_USAGE, "--%s takes no value", name);
        return exit_code(mlpc_set(settings, name, "yes"));
    }
    const char *value = equals ? equals + 1 : *++*word;
    if (!value || (!equals && !strncmp(value, "--", 2)))
        return complain(EXIT_USAGE, "--%s needs a value: %s", name, option->value);
    return exit_code(mlpc_set(settings, name, value));
}

static bool asks_for_help(const char *word) {
    return !strcmp(word, "--help") || !strcmp(word, "-h");
}

/* Gathers the operands at the front of `words`, which ends in NULL. */
static int run_command(const Command *command, mlpc_settings *settings, char **words) {
    for (char **word = words; *word && strcmp(*word, "--") != 0; word++)
        if (asks_for_help(*word)) {
            print_help(command);
            return EXIT_SUCCESS;
        }
    Call call = {settings, words, 0};
    bool flags = true;
    for (char **word = words; *word; word++) {
        if (flags && !strcmp(*word, "--")) {
            flags = false;
        } else if (flags && (*word)[0] == '-' && (*word)[1]) {
            const int code = read_flag(command, settings, &word);
            if (code) return code;
        } else {
            words[call.count++] = *word;
        }
    }
    if (call.count < command->least || call.count > command->most)
        return complain(EXIT_USAGE, "too %s arguments; the usage is\n%s",
                        call.count < command->least ? "few" : "many", command->usage);
    const bool takes_steps = command->bit & (MLPC_FOR_TRAIN | MLPC_FOR_BENCH);
    return takes_steps ? run_on_ranks(command, &call) : command->run(&call);
}

static const Command *find_command(const char *name) {
    const Command *command = commands;
    while (command->name && strcmp(command->name, name) != 0) command++;
    return command->name ? command : NULL;
}

static int refuse_command(const char *name) {
    Suggestion meant = {.typed = name};
    for (const Command *command = commands; command->name; command++)
        suggest(&meant, command->name);
    suggest(&meant, "--help");
    suggest(&meant, "--version");
    if (meant.nearest)
        return complain(EXIT_USAGE, "unknown command '%s': did you mean %s?", name, meant.nearest);
    return complain(EXIT_USAGE, "unknown command '%s'; see mlpc --help", name);
}

static int dispatch(char **words) {
    const char *first = words[0];
    if (!first) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    const Command *command = find_command(first);
    if (command) {
        mlpc_settings *settings = NULL;
        if (mlpc_settings_new(&settings)) return exit_code(MLPC_MEMORY);
        mlpc_set_log(settings, log_to, stderr);
        const int code = run_command(command, settings, words + 1);
        mlpc_settings_free(settings);
        return code;
    }
    if (!strcmp(first, "--version")) {
        printf("mlpc %s (back ends: %s)\n", mlpc_version(), mlpc_backends());
    } else if (!strcmp(first, "--man")) {
        print_manual();
    } else if (asks_for_help(first) || !strcmp(first, "help")) {
        command = words[1] ? find_command(words[1]) : NULL;
        command ? print_help(command) : print_overview(stdout);
    } else {
        return refuse_command(first);
    }
    return EXIT_SUCCESS;
}

/* A run's file would take the number of a closed stream, and get its messages. Opened the wrong way
 * round, the stand-in fails as the closed stream would. */
static void hold_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

static void on_bus_error(int number) {
    static const char message[] =
        "mlpc: a file was cut short, or its disk failed, while it was in use\n";
    (void)number, (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    hold_closed_streams();
    signal(SIGBUS, on_bus_error); /* large files are mapped */
    signal(SIGXFSZ, SIG_IGN);     /* a file size limit then fails the write, like a full disk */
    const int code = dispatch(argv + (argc > 0));
    if (!code && (fflush(stdout) != 0 || ferror(stdout)))
        return complain(EXIT_FAILURE, "cannot write the output: %m");
    return code;
}
