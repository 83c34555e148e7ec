"""The glossary that the HTML pages show."""

TERMS = {
    "verdict": "Pass if the images show that every rule holds, fail if they show that one does not, and inconclusive "
    "if they cannot tell. It is separate from the job's status, which only says whether the job ran.",
    "blocking warning": "A sign that the job may have read your model, images or labels wrongly. No rule can pass "
    "until it is fixed, and each one says how. The JSON report lists them as doubts.",
    "mean": "The concept's weight when all concepts together predict the class's logit. It is shrunk towards zero and "
    "shared among similar concepts, so compare it only with other concepts of this job. The variance is its "
    "uncertainty.",
    "score": "The number that sets the rank. For U-ACE it is the mean divided by its standard deviation. For TCAV it "
    "is how far the concept lies beyond random ones, and for a betting test the logarithm of its e-value.",
    "effect": "The correlation of this concept alone with the class's logit, from −1 to 1. It can be large for a "
    "concept that only appears together with the class, even if the model ignores it.",
    "reliance": "How far the concept moves the class's logit among images of the same true class, in standard "
    "deviations. A value below 0.2 rarely matters.",
    "effect of an edit": "Half of the mean change that the edit makes to the class's logit, in standard deviations. "
    "It is on the same scale as reliance, and a value below 0.2 rarely matters.",
    "flip rate": "The share of the edited images for which the model's prediction changed.",
    "control effect": "The effect of a control edit, which changes the image as much as the real edit does but "
    "without its content. If the two effects are similar, the model may be reacting to any change of the image.",
    "interval": "A confidence interval: a range that contains the true value 95 times in 100. A rule passes or fails "
    "only if the whole interval is on one side of its limit.",
    "significant": "The mean's 95% interval excludes zero, and the concept does better than the decoys (unrelated "
    "words), if the job has any. With many concepts, some are significant by chance.",
    "driver": "A concept that clearly helps to predict the class's logit when all concepts are fitted together. If "
    "similar concepts cannot be told apart, they are listed together, each with the probability that it is the true "
    "driver. The weight is how many standard deviations the logit rises when the concept rises by one.",
    "decoy": "A word that has nothing to do with the images, such as “cactus”. Even such words correlate with a logit "
    "to some degree, so a concept counts only if it does better than nearly all decoys.",
    "fidelity": "How well the concepts reproduce the model on held-out images. An R² of 1 is perfect, and under 0.3 "
    "the list misses most of what drives the model. Agreement is the share of images for which the concepts give the "
    "same prediction as the model.",
    "alignment": "How well the model's features predict the concept, from 0 to 1. A model cannot use what it does "
    "not encode.",
    "finding": "Something that the model reacts to, which an audit discovered without being told to look for it.",
    "TCAV score": "The share of cases in which more of the concept raises the class's logit. 0.5 is no effect, 0 is "
    "always against and 1 always in favour.",
    "Shapley value": "A region's fair share of the difference between the model's output with all of the image and "
    "with none of it. The values add up to that difference.",
    "encoder": "A vision-language model, such as SigLIP or CLIP, that scores how well an image matches some text.",
    "provenance": "The checksums of the input files, and the software versions, that produced these numbers.",
}
