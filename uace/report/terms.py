"""The glossary that the HTML pages show."""

TERMS = {
    "verdict": "Pass if every rule is shown to hold, fail if one is shown not to, and inconclusive if these images "
    "cannot tell. It is apart from the job's status, which only says that the job ran.",
    "doubt": "A sign that the job did not measure your model, or not on your images. While a job has one, no rule "
    "passes. Each says what to send to clear it.",
    "weight": "The concept's part when all concepts together predict the class's score. It is shrunk towards zero "
    "and shared among similar concepts, so it ranks them, and means little outside this list.",
    "effect": "The correlation of this concept alone with the class's score, from −1 to 1. It includes whatever "
    "merely comes with the class.",
    "reliance": "How far the concept moves the class's score among images of one true class, or when an edit adds "
    "it, in standard deviations. Under 0.2 seldom matters.",
    "control": "The effect of a disturbance of the same size that lacks the edit's meaning.",
    "interval": "The range that holds the true value 95 times in 100. A rule passes or fails only if all of it "
    "lies on one side of the limit.",
    "significant": "The weight's 95% interval excludes zero. Among many concepts, some do by chance.",
    "fidelity": "How well the concepts reproduce the model on images that were held out. An R² of 1 is perfect, "
    "and under 0.3 the list misses most of what drives the model.",
    "alignment": "How well the model's features predict the concept, from 0 to 1. A model cannot use what it does "
    "not encode.",
    "finding": "Something that an audit found the model to react to, though nobody named it.",
    "TCAV score": "The share of cases in which more of the concept raises the class's score. 0.5 is no effect, 0 is "
    "always against and 1 always in favour.",
    "Shapley value": "A region's fair share of the difference between the model's output with all of the image and "
    "with none of it. The values add up to that difference.",
    "encoder": "A model that scores how far an image shows what some words say.",
    "provenance": "The fingerprints of the files, and the versions, from which these numbers came.",
}
