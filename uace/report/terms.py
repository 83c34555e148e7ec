"""The glossary that the HTML pages show."""

TERMS = {
    "verdict": "Pass if every rule is shown to hold, fail if one is shown not to, and inconclusive if these images "
    "cannot tell. It is apart from the job's status, which only says that the job ran.",
    "doubt": "A sign that the job did not measure your model, or not on your images. While a job has one, no rule "
    "passes. Each says what to send to clear it.",
    "mean": "The concept's weight when all concepts together predict the class's logit. It is shrunk towards zero and "
    "shared among similar concepts, so it means little outside this list. The variance is its uncertainty.",
    "score": "The number that sets the rank. For U-ACE it is the mean over its standard deviation. For TCAV it is how "
    "far the concept lies beyond random ones, and for a betting test the logarithm of its e-value.",
    "effect": "The correlation of this concept alone with the class's logit, from −1 to 1. It includes whatever "
    "merely comes with the class.",
    "reliance": "How far the concept moves the class's logit among images of one true class, in standard deviations. "
    "Under 0.2 seldom matters.",
    "effect of an edit": "Half of the mean change that the edit makes to the class's logit, in standard deviations. It "
    "measures reliance, on the same scale: under 0.2 seldom matters.",
    "flip rate": "The share of the edited images for which the model's answer changed.",
    "control effect": "The effect of a disturbance of the same size that lacks the edit's meaning.",
    "interval": "The range that holds the true value 95 times in 100. A rule passes or fails only if all of it "
    "lies on one side of the limit.",
    "significant": "The mean's 95% interval excludes zero, and the concept beats any decoys. Among many concepts, "
    "some do by chance.",
    "driver": "A concept that stands out when all concepts are fitted together. Where similar concepts cannot be told "
    "apart, a driver lists each with the probability that it is the one. Its weight is the rise of the class's logit, "
    "in standard deviations, for one standard deviation of the concept.",
    "decoy": "A word that has nothing to do with the images, such as “cactus”. Its similarity still goes with a logit "
    "to some degree, so a concept counts only if it does better than nearly all decoys.",
    "fidelity": "How well the concepts reproduce the model on images that were held out. An R² of 1 is perfect, "
    "and under 0.3 the list misses most of what drives the model. Agreement is the share of images for which "
    "the concepts give the model's answer.",
    "alignment": "How well the model's features predict the concept, from 0 to 1. A model cannot use what it does "
    "not encode.",
    "finding": "Something that an audit found the model to react to, though nobody named it.",
    "TCAV score": "The share of cases in which more of the concept raises the class's logit. 0.5 is no effect, 0 is "
    "always against and 1 always in favour.",
    "Shapley value": "A region's fair share of the difference between the model's output with all of the image and "
    "with none of it. The values add up to that difference.",
    "encoder": "A model that scores how far an image shows what some words say.",
    "provenance": "The fingerprints of the files, and the versions, from which these numbers came.",
}
