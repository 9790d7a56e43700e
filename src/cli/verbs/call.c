#include "base/error.h"
#include "cli/allocate.h"
#include "cli/call_files.h"
#include "cli/call_report.h"
#include "cli/common_flags.h"

#include <stdlib.h>
#include <string.h>

/* What was read for the task. */
struct material {
    dsec_bytes code, *inputs;
    dsec_call_file *files;
    size_t input_count, file_count;
};

static void material_fini(struct material *m) {
    free((char *)m->code.data);
    for (size_t i = 0; i < m->input_count; i++) free((char *)m->inputs[i].data);
    for (size_t i = 0; i < m->file_count; i++) {
        free((char *)m->files[i].path);
        free((char *)m->files[i].content.data);
    }
    free(m->inputs);
    free(m->files);
}

static int material_read(struct material *m, const struct invocation *call, dsec_error *err) {
    const struct options *o = &call->options;
    struct string_list inputs = o->interactive ? (struct string_list){(const char *[]){"-"}, 1} : o->inputs;
    m->inputs = allocate((inputs.count + 1) * sizeof *m->inputs);
    m->files = allocate((o->files.count + 1) * sizeof *m->files);
    if (call_read_code(&m->code, call->operands.items[1], err) < 0) return error_code(err);
    for (; m->file_count < o->files.count; m->file_count++)
        if (call_read_file(&m->files[m->file_count], o->files.items[m->file_count], err) < 0) return error_code(err);
    for (; m->input_count < inputs.count; m->input_count++)
        if (call_read_input(&m->inputs[m->input_count], inputs.items[m->input_count], err) < 0) return error_code(err);
    return 0;
}

/* That of the longest extension that fits, or NULL. */
static const char *match_extension(const dsec_languages *table, const char *path,
                                   int (*compare)(const char *, const char *)) {
    const char *name = NULL;
    size_t longest = 0, path_size = strlen(path);
    for (size_t i = 0; i < table->count; i++) {
        for (const char *const *extension = table->items[i]->extensions; *extension; extension++) {
            size_t size = strlen(*extension);
            if (size <= longest || size > path_size || compare(path + path_size - size, *extension) != 0) continue;
            name = table->items[i]->name;
            longest = size;
        }
    }
    return name;
}

static const char *language_of(const dsec_languages *table, const char *path) {
    const char *exact = match_extension(table, path, strcmp);
    return exact ? exact : match_extension(table, path, strcasecmp);
}

static dsec_task task_of(const struct invocation *call, const struct material *m) {
    const struct options *o = &call->options;
    dsec_task task = DSEC_TASK_INIT;
    task.image = call->operands.items[0];
    task.language = o->language;
    task.code = m->code;
    task.inputs = m->inputs;
    task.input_count = m->input_count;
    task.files = m->files;
    task.file_count = m->file_count;
    task.args = call->operands.items + 2;
    task.fetch = o->fetch.items;
    task.protected_paths = o->protect.items;
    task.run_limits = (dsec_limits){.timeout_ms = o->timeout_ms,
                                    .memory_bytes = o->memory_bytes,
                                    .millicpus = (uint32_t)o->millicpus,
                                    .max_processes = (uint32_t)o->processes,
                                    .output_bytes = o->output_limit,
                                    .scratch_bytes = o->scratch_bytes};
    task.compile_limits = (dsec_limits){.timeout_ms = o->compile_timeout_ms, .memory_bytes = o->compile_memory_bytes};
    task.layers = o->layers.items;
    task.env = o->env.items;
    task.user = o->user;
    task.constraints = o->constraints.items;
    task.devices = o->devices.items;
    return task;
}

static int check_usage(const struct invocation *call) {
    const struct options *o = &call->options;
    size_t stdin_readers = o->interactive + (strcmp(call->operands.items[1], "-") == 0);
    for (size_t i = 0; i < o->inputs.count; i++) stdin_readers += strcmp(o->inputs.items[i], "-") == 0;
    if (o->interactive && o->inputs.count > 0) return verb_misused(call, "give -i or --input, not both");
    if (stdin_readers > 1) return verb_misused(call, "stdin can be only one thing: the code, or one input");
    if (!o->save != !o->fetch.count) return verb_misused(call, "--fetch PATH and --save DIR go together");
    return 0;
}

static int run(const struct invocation *call) {
    int status = check_usage(call);
    if (status) return status;
    __attribute__((cleanup(material_fini))) struct material material = {0};
    dsec_error err;
    if (material_read(&material, call, &err) < 0) return verb_failed(call, &err);
    dsec_task task = task_of(call, &material);
    const char *path = call->operands.items[1];
    AUTO_RESULT dsec_languages *table = NULL;
    if (!task.language && strchr(path, '.')) {
        if (dsec_language_list(&table, call->client, &err) < 0) return verb_failed(call, &err);
        task.language = language_of(table, path);
    }
    dsec_call_opts opts = DSEC_CALL_OPTS_INIT;
    opts.queue_ms = call->options.queue_ms;
    AUTO_RESULT dsec_call_results *results = NULL;
    if (dsec_call_batch(&results, call->client, &task, 1, &opts, &err) < 0) return verb_failed(call, &err);
    return call_report(call, results);
}

static const struct flag flags[] = {
    {"language", 0, FLAG_TEXT, OPTION(language), "NAME", "See `dsec languages` (default by extension, or else python)"},
    {"interactive", 'i', FLAG_SWITCH, OPTION(interactive), NULL,
     "Read all of stdin and pass it on; by default it is never read"},
    {"input", 0, FLAG_LIST, OPTION(inputs), "FILE", "Run with this as stdin; repeats, and it is compiled once"},
    {"file", 0, FLAG_LIST, OPTION(files), "LOCAL[:PATH]", "Give it a file, by default in its directory; repeats"},
    {"protect", 0, FLAG_LIST, OPTION(protect), "PATH", "A file or tree that the program cannot change; repeats"},
    {"fetch", 0, FLAG_LIST, OPTION(fetch), "PATH", "Bring a file or directory back; repeats"},
    {"save", 0, FLAG_TEXT, OPTION(save), "DIR", "Where those go; with several inputs, in DIR/1, DIR/2 and so on"},
    {"timeout", 0, FLAG_QUANTITY, OPTION(timeout_ms), "TIME", "Time limit of each run (default 10s)", parse_duration,
     INT64_MAX},
    {"output-limit", 0, FLAG_QUANTITY, OPTION(output_limit), "SIZE", "End it if it writes more (default 16M)",
     parse_size, INT64_MAX},
    {"scratch", 0, FLAG_QUANTITY, OPTION(scratch_bytes), "SIZE", "Room for its files (default half of the memory)",
     parse_size, INT64_MAX},
    {"compile-timeout", 0, FLAG_QUANTITY, OPTION(compile_timeout_ms), "TIME", "The compiler's time limit (default 1m)",
     parse_duration, INT64_MAX},
    {"compile-memory", 0, FLAG_QUANTITY, OPTION(compile_memory_bytes), "SIZE",
     "The compiler's memory limit (default 2G)", parse_size, INT64_MAX},
    {0},
};

const struct verb call_verb = {
    .name = "call",
    .operands = "IMAGE FILE [ARG...]",
    .summary = "Run a program once in a warm sandbox, compiling it if need be",
    .details = "Flags go before FILE, which may be - for stdin. Output comes once the program has ended.\n"
               "\n  dsec call --timeout 2s base solution.py\n  dsec call --input 1.txt --input 2.txt gcc solution.cpp",
    .operands_min = 2,
    .operands_max = ANY_NUMBER,
    .flags = {flags, resource_flags, process_flags},
    .flags_end = FLAGS_BEFORE_COMMAND,
    .relays_status = true,
    .run = run,
};
