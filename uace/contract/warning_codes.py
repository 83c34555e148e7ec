"""Every warning code, with what it means and what to do. The manual's list of codes is generated from these tables.

The table that a code is in decides what it does to a gate. A code that is in none counts as a doubt.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class WarningCode:
    meaning: str
    advice: str


# A doubt, or blocking warning, is a sign that the job did not measure the user's model, or not on their images.
# It keeps every rule from passing. The first kind is settled when the job reproduces the user's own outputs.
DOUBTS_WITHOUT_EXPECTED = {
    "accuracy_near_chance": WarningCode(
        "The model is hardly more accurate than guessing, so it may have been loaded wrongly.",
        "Check the preprocessing, the weights, the class order and the labels.",
    ),
    "preprocessing_assumed": WarningCode(
        "Part of the preprocessing, often the crop, is a guess.", "Add the keys that it lists to `model.preprocess`."
    ),
    "weights_assumed": WarningCode(
        "The upload has several sets of weights, and the choice among them is a guess.",
        "Set `model.weights_key`, or upload only the weights that you use.",
    ),
    "head_assumed": WarningCode(
        "The head's layers that have no weights, or the features that it takes, are a guess.",
        "Set `model.head_activation`, to `none` if there is only dropout. Or use `uace.export`.",
    ),
    "architecture_assumed": WarningCode(
        "An argument of the architecture that the weights do not record, such as `transform_input`, is a guess.",
        "Set `model.transform_input`, or name the published weights in `model.architecture`.",
    ),
    "labels_unused": WarningCode(
        "Folders or metadata look like labels but do not match the model's classes, so accuracy was not checked.",
        "Send `labels`, or class names that match.",
    ),
}
DOUBTS = {
    "task_assumed": WarningCode(
        "The model ends in a sigmoid, so it may be multi-label. It was treated as picking one class.",
        "Set `model.task`.",
    ),
    "class_order_assumed": WarningCode(
        "The class names are a guess, such as ImageNet's for a model with 1,000 outputs.", "Set `model.class_names`."
    ),
    "classes_swapped": WarningCode(
        "The model mostly takes some classes for one another, so the names may be in the wrong order.",
        "Send the class names in the order of the model's outputs, or correct the labels.",
    ),
    "logits_are_probabilities": WarningCode(
        "The logits in the activations file look like probabilities.", "Save the values before the softmax or sigmoid."
    ),
    "bit_depth_assumed": WarningCode(
        "The 16-bit images may use only 14 bits, and then the model saw them too dark.",
        "Set `bit_depth`, or send `expected` for one of those images.",
    ),
    "class_unreadable": WarningCode(
        "Over 2% of the images, or of one class's images, are unreadable.", "Repair or remove them."
    ),
    "absence_assumed": WarningCode(
        "The annotations list what is present, and some images have no row. Those got 0 for every concept.",
        "Give each image a row, with an empty concept if it has none.",
    ),
    "mask_orientation_assumed": WarningCode(
        "Some images are rotated by EXIF, and their masks would fit either way.", "Save those images upright."
    ),
}

# These state a fact about an input that was read correctly, so they cannot make a verdict wrong.
ABOUT_INPUTS = {
    "adapter_merged": WarningCode("An adapter, such as LoRA, was merged into its base model.", "Nothing."),
    "class_names_assumed": WarningCode(
        "The model has published ImageNet weights, so it got ImageNet's class names.",
        "If you retrained its head, set `model.class_names`.",
    ),
    "classes_unnamed": WarningCode("The classes have numbers for names.", "Set `model.class_names`."),
    "concepts_merged": WarningCode("Concepts that were listed more than once were merged.", "Remove the repeats."),
    "duplicate_images": WarningCode("Images with identical pixels were used once.", "Nothing."),
    "files_ignored": WarningCode("Files that are not images were left out.", "Check that you need none of them."),
    "fourth_band": WarningCode(
        "Some images have a fourth channel that is not transparency, such as infrared. It was left out.",
        "If the model uses that channel, send `activations`.",
    ),
    "head_rebuilt": WarningCode(
        "The checkpoint's head is not the architecture's own, and was rebuilt from its weights.",
        "Check the layers that it lists, or send `expected`.",
    ),
    "head_renamed": WarningCode("The checkpoint has its last layer under another name than usual.", "Nothing."),
    "images_unreadable": WarningCode(
        "Some images could not be read, and were left out.", "`provenance.images.skipped` gives each one's reason."
    ),
    "input_unused": WarningCode(
        "A part, an array, or some rows or columns of a table played no role in the job.",
        "If you meant them to, check their names and `concept_source`.",
    ),
    "multi_label": WarningCode(
        "The model's config says that it is multi-label.", "If that is wrong, set `model.task`."
    ),
    "names_garbled": WarningCode(
        "File names in the archive are not in UTF-8, so they may look wrong.", "Create the archive with UTF-8 names."
    ),
    "near_duplicates": WarningCode(
        "Some images are altered copies of others. Each group of copies counts as one image.",
        "Nothing, unless you need more independent images.",
    ),
    "possible_heading": WarningCode(
        "A line of the concept list looks like a heading or starts with a number, and was read as a concept.",
        "Correct the line if it is no concept.",
    ),
    "preprocessing_found": WarningCode(
        "The preprocessing in the model's file did not reproduce `expected`. The job ran with one that does.",
        "Check `provenance.model.preprocess`.",
    ),
    "settings_recorded": WarningCode(
        "The job used settings that the model's file records, such as its pixel range.", "Check that they are yours."
    ),
    "settings_unused": WarningCode(
        "The model's file records preprocessing or class names that the job did not use.",
        "If they are right, give them in `model.preprocess` or `model.class_names`.",
    ),
    "several_weights": WarningCode(
        "The checkpoint holds several sets of weights. `model.weights_key`, or its library's convention, chose one.",
        "To use another, set `model.weights_key`.",
    ),
    "title_ignored": WarningCode("Text around the concept list, such as a title, was left out.", "Nothing."),
    "weights_unused": WarningCode("Weights that are known to be no part of the model were left out.", "Nothing."),
}

# Each rule checks these for itself, by its confidence interval or by a minimum number of images.
ABOUT_EVIDENCE = {
    "concept_barely_varies": WarningCode(
        "A concept hardly varies between the images. Its similarities spread by less than 0.002 or a fifth of the "
        "median concept's, or its annotations by less than if ten images (or a tenth of them) had it.",
        "Add images that show it.",
    ),
    "constant_concept": WarningCode("A concept has the same value in every image.", "Add images with it and without."),
    "concept_not_seen": WarningCode(
        "The encoder's scores for a concept match your annotations poorly, with an AUC below 0.75.",
        "Reword the concept, give `examples`, or set `concept_source` to `annotations`.",
    ),
    "concepts_not_readable": WarningCode(
        "No concept does clearly better than unrelated words, so the ranking may mean nothing.",
        "Annotate the concepts and use that as the source, or give `examples`.",
    ),
    "demo_encoder": WarningCode(
        "The job used the demo's toy encoder, which knows only the demo's shapes.", "For real images, choose another."
    ),
    "edit_changes_nothing": WarningCode(
        "An edit left some images as they were, so it was not measured on them.", "Check its settings and masks."
    ),
    "edit_partial": WarningCode(
        "An edit skipped images that have no mask or edited copy.", "Add those files to measure it on every image."
    ),
    "few_contrasts": WarningCode(
        "Fewer than 20 images differ from most of their class in an annotated concept, so its reliance is uncertain.",
        "Add such images, or measure the concept with an edit.",
    ),
    "few_images": WarningCode("The dataset has fewer than 100 independent images.", "Add more."),
    "stopped_early": WarningCode(
        "A `sequential` job stopped once its rules were decided, so the report covers only some of the images.",
        "For a full report, turn `sequential` off.",
    ),
    "weak_control": WarningCode(
        "For some images, an edit's control is not a fair comparison.", "Give less weight to its `control_effect`."
    ),
}

# These are about how well a method explains the model, and no rule that clears a model rests on that.
ABOUT_METHODS = {
    "class_never_predicted": WarningCode(
        "The model predicts a class for none of the images.", "Add images of it, or leave it out with `classes`."
    ),
    "class_unexplained": WarningCode(
        "The concepts do not predict a class's output at all, so its importances of zero mean unknown.",
        "Add concepts that describe the class, or images of it.",
    ),
    "low_fidelity": WarningCode(
        "The concepts miss most of what drives a class: its held-out R² is below 0.3, or `ocbm`'s agreement below 0.5.",
        "Add concepts that describe the class, or images of it.",
    ),
    "common_logit": WarningCode(
        "Much of the logits' variance is shared by all classes, and so changes no prediction.",
        "Set `target` to `centred_logit`.",
    ),
    "concept_not_encoded": WarningCode(
        "The model's features hardly predict a concept (its alignment is below 0.2), so its importance says little.",
        "Nothing, if the model should ignore it.",
    ),
    "not_converged": WarningCode(
        "A method's solver stopped before it converged.", "Give it a stronger penalty, or use `uace`."
    ),
    "groups_skipped": WarningCode(
        "Near-synonyms were not grouped. Only jobs from earlier releases have this.", "Run the job again."
    ),
}

# An attribution has no gate.
ABOUT_ATTRIBUTIONS = {
    "approximate_method": WarningCode(
        "The method's Shapley values rest on an assumption about the model.", "Check a few images with `kernel`."
    ),
    "regions_untested": WarningCode(
        "There are too few background images to test the regions for significance.", "Send more in `background`."
    ),
    "tolerance_not_met": WarningCode(
        "The budget ran out before the standard errors were as small as `tolerance` asks.", "Raise `budget`."
    ),
    "weak_explainer": WarningCode(
        "The trained explainer's heat maps correlate with those of `kernel` by less than 0.7.",
        "Raise `training_budget`, send more `background` images, or use `kernel`.",
    ),
}

HARMLESS = ABOUT_INPUTS | ABOUT_EVIDENCE | ABOUT_METHODS | ABOUT_ATTRIBUTIONS
WARNINGS = DOUBTS_WITHOUT_EXPECTED | DOUBTS | HARMLESS
