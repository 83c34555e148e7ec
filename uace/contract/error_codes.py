"""Every error code, with what it means and what to do. The manual's list of codes is generated from this table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ErrorCode:
    meaning: str
    advice: str
    status: int | None = None
    """The HTTP status of a request that is refused with it. None if it comes only from a job or a client."""


_SEE_INPUTS = "Correct the file as the message says."
_SEND_LESS = "Use fewer images, concepts or edits, or ask the operator to raise"
_READ_THE_LOG = "Ask the operator to read the log, which has the cause."

ERRORS = {
    "The request": {
        "malformed_request": ErrorCode("The request's body could not be read.", "Send it again.", 400),
        "unauthorized": ErrorCode(
            "The API key is missing, wrong or revoked.",
            "Send `Authorization: Bearer KEY`, or set `UACE_API_KEY` for the client.",
            401,
        ),
        "forbidden_origin": ErrorCode(
            "The service has no API keys, and the request came from another web site or named another host.",
            "Use `localhost`, or create a key with `uace keys create`.",
            403,
        ),
        "operator_only": ErrorCode(
            "Only the operator may read `/metrics`.", "Use a key of the owner that `UACE_METRICS_OWNER` names.", 403
        ),
        "stale_form": ErrorCode(
            "A form of the web app came from another site, or from before you signed in or out.",
            "Reload the page.",
            403,
        ),
        "not_found": ErrorCode(
            "There is no such route, job or file, or it belongs to another owner. A repair that does not help has no "
            "file either.",
            "Check the id and the API key.",
            404,
        ),
        "method_not_allowed": ErrorCode(
            "The route does not take this HTTP method.", "Use one from the `Allow` header.", 405
        ),
        "already_finished": ErrorCode(
            "The job cannot be cancelled, because it has succeeded or failed.", "To remove it, delete it.", 409
        ),
        "artifact_in_use": ErrorCode("A job has this file as an input.", "Delete that job first.", 409),
        "baseline_in_use": ErrorCode(
            "An unfinished job has this job as its baseline.", "Wait for that job, or cancel it.", 409
        ),
        "measurements_missing": ErrorCode(
            "The job is from an early release that kept no values for each image, so it cannot be gated or compared.",
            "Run the job again.",
            409,
        ),
        "report_not_ready": ErrorCode(
            "The job has not succeeded, so it has no report.", "Poll the job until it ends, and read its `error`.", 409
        ),
        "upload_too_large": ErrorCode(
            "The request is larger than the service accepts.",
            "Upload each file alone with `POST /artifacts`, or ask the operator to raise `UACE_MAX_UPLOAD_BYTES`.",
            413,
        ),
        "unsupported_media_type": ErrorCode(
            "The body is not `multipart/form-data`.", "Send the files as a form, as `curl -F` does.", 415
        ),
        "missing_part": ErrorCode("The job needs a file that was not sent.", "Add the part that is named.", 422),
        "unknown_part": ErrorCode(
            "This kind of job takes no file of that name.", "Correct the name, or leave the part out.", 422
        ),
        "conflicting_parts": ErrorCode(
            "A part was sent twice, or two parts were sent that exclude each other.", "Send only one of them.", 422
        ),
        "not_a_file": ErrorCode("A part was sent as text.", "Send it as a file: `curl -F name=@path`.", 422),
        "invalid_parameter": ErrorCode(
            "A query parameter, header, flag or argument has a value that is not allowed.", "Correct the value.", 422
        ),
        "idempotency_key_reused": ErrorCode(
            "This `Idempotency-Key` was used before, with other files or options.", "Use a new key for a new job.", 422
        ),
        "unknown_artifact": ErrorCode(
            "`options.inputs` names an upload that the service does not have.", "Upload the file again.", 422
        ),
        "input_not_allowed": ErrorCode(
            "The service may not read this `s3://` URL.",
            "Upload the file, or ask the operator to add its prefix to `UACE_INPUT_PREFIXES`.",
            422,
        ),
        "input_unreadable": ErrorCode(
            "An `s3://` input does not exist, or its bucket refused or did not answer.",
            "Check the URL, the bucket's policy and `UACE_INPUT_REGIONS`.",
            422,
        ),
        "webhook_not_allowed": ErrorCode(
            "The service may not send a webhook to this URL.",
            "Ask the operator to add its host to `UACE_WEBHOOK_HOSTS`.",
            422,
        ),
        "queue_full": ErrorCode(
            "You have as many jobs waiting as `UACE_MAX_QUEUED_JOBS` allows.", "Wait for one, or cancel one.", 429
        ),
        "too_many_reads": ErrorCode(
            "You have too many reports, gates and comparisons under way at once.",
            "Try again after the seconds in `Retry-After`.",
            429,
        ),
        "quota_exceeded": ErrorCode(
            "Your files would take more storage than your quota.",
            "Delete old jobs and uploads, or ask the operator to raise `UACE_MAX_OWNER_BYTES`.",
            507,
        ),
    },
    "Options, rules and names": {
        "invalid_options": ErrorCode(
            "An option is unknown, has a wrong value, or does not fit the other options or the files.",
            "Correct the option that the message names.",
            422,
        ),
        "invalid_rules": ErrorCode(
            "A gate's rules are not valid, or do not fit the job.", "Correct the rule that the message names.", 422
        ),
        "invalid_edits": ErrorCode("`--edits` is not a JSON list of edits.", "Correct the JSON."),
        "unknown_class": ErrorCode(
            "The model has no class with that name or index.",
            "Correct it, or name the classes with `model.class_names`.",
            422,
        ),
        "ambiguous_class": ErrorCode(
            "Several classes have that name, or it is one class's name and another's index.",
            "Give the class's index, with `class_index` in a query.",
            422,
        ),
        "unknown_concept": ErrorCode(
            "The job has no concept or edit of that name.", "Correct the name, or run a job that has it.", 422
        ),
        "unknown_method": ErrorCode(
            "The job has no results from that method.", "Choose one that ran, or add it to `methods`.", 422
        ),
        "unknown_image": ErrorCode(
            "The job used no image of that name, or several.", "Give the image's path within the dataset.", 422
        ),
        "unknown_encoder": ErrorCode("There is no encoder of that name.", "Choose one from `uace encoders`.", 422),
        "unknown_baseline": ErrorCode(
            "The baseline of an `unchanged` rule does not exist or has no results.",
            "Give the id of a job that succeeded, or a result file.",
            422,
        ),
        "not_comparable": ErrorCode(
            "The two jobs lack something that they must share, such as class names or concepts.",
            "Run both with the same class names, images, concepts and edits.",
            422,
        ),
        "cannot_repair": ErrorCode(
            "The job lacks something that a repair needs, or the finding is a leak in the dataset.",
            "Add what the message asks for.",
            422,
        ),
        "budget_too_small": ErrorCode(
            "The attribution method needs more model calls than `budget` allows.",
            "Raise `budget`, or use a coarser `grid`.",
            422,
        ),
    },
    "The model": {
        "invalid_model": ErrorCode(
            "The model could not be loaded or run. Often its weights do not fit the architecture.",
            "Correct `model.architecture`, or save the model with `uace.export`.",
            422,
        ),
        "unsafe_model": ErrorCode(
            "Loading the file could run code from it, as with a pickled module or TorchScript.",
            "Send a state dict, or save the model with `uace.export`.",
            422,
        ),
        "unknown_architecture": ErrorCode(
            "`model.architecture` is missing, or is no name in timm or torchvision.",
            "Give a name such as `timm:resnet18`, or save the model with `uace.export`.",
            422,
        ),
        "preprocessing_unknown": ErrorCode(
            "Nothing says how images are resized and normalised for this model.",
            "Set `model.preprocess`, or send `expected` so that the job can find it.",
            422,
        ),
        "preprocessing_ambiguous": ErrorCode(
            "Several preprocessings reproduce `expected`, and they differ on other images.",
            "Add the image that the message names to `expected`.",
        ),
        "outputs_differ": ErrorCode(
            "The job could not reproduce your own outputs, so it is not running the model as you do.",
            "Check the weights, the class order and `model.preprocess`.",
        ),
        "edit_unsupported": ErrorCode(
            "The edit cannot be applied under this model's preprocessing.",
            "Edit the images yourself, and send them for an edit of the kind `pairs`.",
        ),
    },
    "The other files": {
        "invalid_dataset": ErrorCode("`dataset` cannot be read as a set of images.", _SEE_INPUTS, 422),
        "invalid_concepts": ErrorCode("`concepts` cannot be read as a list of concepts.", _SEE_INPUTS, 422),
        "invalid_annotations": ErrorCode(
            "`annotations` cannot be read as a value for each image and concept.", _SEE_INPUTS, 422
        ),
        "invalid_labels": ErrorCode(
            "`labels` cannot be read, or its labels are not the model's classes.", _SEE_INPUTS, 422
        ),
        "invalid_expected": ErrorCode("`expected` cannot be read as the model's outputs.", _SEE_INPUTS, 422),
        "invalid_masks": ErrorCode("`masks` cannot be read, or does not fit the images.", _SEE_INPUTS, 422),
        "invalid_materials": ErrorCode(
            "`materials` cannot be read, or lacks a file that an edit names.", _SEE_INPUTS, 422
        ),
        "invalid_activations": ErrorCode(
            "`activations` lacks an array, or its arrays do not fit together.",
            "Write it with `uace.write_activations`.",
            422,
        ),
        "invalid_examples": ErrorCode(
            "`examples` cannot be read as a folder of images for each concept.", _SEE_INPUTS, 422
        ),
        "invalid_background": ErrorCode(
            "An attribution's `background` cannot be read, or does not suit the method.", _SEE_INPUTS, 422
        ),
        "image_mismatch": ErrorCode(
            "The image names in two parts cannot be paired one to one.",
            "Give every image one row, under its path in the dataset.",
            422,
        ),
        "too_few_images": ErrorCode(
            "Too few images are readable and independent of each other.", "Send more, and preferably hundreds.", 422
        ),
        "too_many_unreadable": ErrorCode(
            "More images are unreadable than `UACE_MAX_UNREADABLE_SHARE` allows.", "Repair or remove them.", 422
        ),
        "concept_too_long": ErrorCode(
            "A concept, with its prompt, is longer than the encoder can read.", "Shorten it."
        ),
        "concept_unreadable": ErrorCode(
            "The encoder's tokenizer cannot represent a concept's characters.",
            "Write it in English, or choose an encoder that knows the language.",
        ),
        "limit_exceeded": ErrorCode(
            "The job is larger than one of the `UACE_MAX_*` limits.",
            "Send less, or ask the operator to raise the limit that the message names.",
            422,
        ),
    },
    "The service and its workers": {
        "internal_error": ErrorCode("Something failed unexpectedly. This is a bug.", _READ_THE_LOG, 500),
        "not_ready": ErrorCode(
            "The service cannot reach its database, broker or storage, or a disk is full.", _READ_THE_LOG, 503
        ),
        "database_unavailable": ErrorCode("The database did not answer.", "Try again shortly.", 503),
        "storage_unavailable": ErrorCode("The file storage did not answer, or refused.", "Try again shortly.", 503),
        "storage_full": ErrorCode(
            "A disk of the service is full.", "Delete old jobs, or ask the operator to free space.", 507
        ),
        "encoder_unavailable": ErrorCode(
            "The encoder could not be downloaded or loaded.",
            "Run `uace encoders fetch` on the worker, or choose another encoder.",
        ),
        "masks_unavailable": ErrorCode(
            "An edit needs masks of the subject, and the job could not make reliable ones.", "Send your own `masks`."
        ),
        "device_unavailable": ErrorCode(
            "The worker's GPU is missing, faulty or too old.", "Ask the operator to check `UACE_DEVICE` and the driver."
        ),
        "input_missing": ErrorCode(
            "The worker cannot find a file that the API stored.",
            "Ask the operator to give both the same `UACE_STORAGE_URL`.",
        ),
        "method_failed": ErrorCode("A method could not be fitted on these inputs.", "Try another method."),
        "time_limit": ErrorCode("The job ran for too long.", f"{_SEND_LESS} `UACE_MAX_JOB_SECONDS`."),
        "memory_limit": ErrorCode("The job used too much memory.", f"{_SEND_LESS} `UACE_MAX_JOB_MEMORY_BYTES`."),
        "out_of_memory": ErrorCode(
            "The machine or its GPU ran out of memory.", "Send less, or ask the operator to lower `UACE_BATCH_SIZE`."
        ),
        "attempts_exhausted": ErrorCode("The job crashed `UACE_MAX_ATTEMPTS` times.", _READ_THE_LOG),
    },
    "The client and the command line": {
        "service_unreachable": ErrorCode(
            "The client could not connect to the service.", "Check `--url` or `UACE_URL`, and that the service runs."
        ),
        "unexpected_response": ErrorCode(
            "Something other than uace answered, such as a proxy.", "Check the URL and the proxy's limits."
        ),
        "wait_timeout": ErrorCode("The job did not end within the timeout. It keeps running.", "Wait for it again."),
        "job_cancelled": ErrorCode("The job that you waited for was cancelled.", "Submit it again."),
        "not_installed": ErrorCode(
            "This needs a package that is not installed, such as the full `uace` in place of `uace-client`.",
            "Install what the message names.",
        ),
        "invalid_result": ErrorCode(
            "The result file is damaged, was left by a run that failed, or is from a newer release.",
            "Run the job again, or upgrade uace.",
        ),
        "file_error": ErrorCode("A local file could not be read or written.", "Check its path and permissions."),
        "invalid_settings": ErrorCode(
            "A `UACE_*` variable has a value that is not allowed.", "Correct the variable that the message names."
        ),
        "schema_mismatch": ErrorCode(
            "The database's tables are older or newer than this release expects.",
            "Run `uace migrate` if they are older. If they are newer, upgrade uace.",
        ),
        "no_keys": ErrorCode(
            "The service would be open to other machines with no API key.",
            "Run `uace keys create OWNER`, or pass `--allow-anonymous`.",
        ),
        "invalid_owner": ErrorCode(
            "An owner's name has characters that are not allowed.", "Use lower-case letters, digits, `-` and `_`."
        ),
        "cannot_listen": ErrorCode("The service cannot listen on that address.", "Choose another `--port`."),
        "service_stopped": ErrorCode(
            "The API or the worker that `uace serve` started has stopped.", "Read the log above the message."
        ),
    },
}
HTTP_STATUS = {code: error.status for group in ERRORS.values() for code, error in group.items() if error.status}
