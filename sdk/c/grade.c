/* Clean grading. */
#include "arguments.h"
#include "convert.h"
#include "unary.h"

#include <dsec/grading.h>
#include <dsec/v1/grading.pb-c.h>

static void give_verdict(struct event *done, const void *message) {
    const Dsec__V1__GradeResponse *response = message;
    dsec_exec *exec = exec_new(done->arena, 0, 0);
    if (!exec) return;
    if (response->result) exec_set_result(exec, response->result);
    exec->out = arena_bytes(done->arena, response->stdout.data, response->stdout.len);
    exec->err = arena_bytes(done->arena, response->stderr.data, response->stderr.len);
    done->result = done->public.exec = exec;
}

int dsec_sandbox_grade_async(dsec_op **out, dsec_queue *queue, void *context, const char *id, const char *const *argv,
                             const dsec_grade_opts *opts, dsec_error *err) {
    static const struct unary_method method = {
        {"/dsec.v1.Grading/Grade", &dsec__v1__grade_response__descriptor, .idempotent = true},
        give_verdict,
        .waits_for_sandbox = true};
    dsec_grade_opts o;
    int code = OPTIONS_LOAD(&o, dsec_grade_opts, opts, 0, err);
    if (code < 0) return code;
    AUTO_ARENA struct arena *parts = arena_new();
    Dsec__V1__GradeRequest request = DSEC__V1__GRADE_REQUEST__INIT;
    request.id = (char *)id;
    request.argv = bytes_of_list(&request.n_argv, parts, argv);
    request.env = bytes_of_list(&request.n_env, parts, o.env);
    request.keep = (char **)o.keep;
    request.n_keep = list_length(o.keep);
    request.restore = (char **)o.restore;
    request.n_restore = list_length(o.restore);
    request.layers = (char **)o.layers;
    request.n_layers = list_length(o.layers);
    request.cwd = (char *)o.cwd;
    request.user = (char *)o.user;
    request.timeout_ms = o.timeout_ms;
    request.output_limit = o.output_limit;
    code = arena_check(parts, err);
    return code < 0 ? code : unary_start(out, queue, context, &method, &request, err);
}

int dsec_sandbox_grade(dsec_exec **out, dsec_client *client, const char *id, const char *const *argv,
                       const dsec_grade_opts *opts, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_sandbox_grade_async(NULL, queue, NULL, id, argv, opts, err));
}
