"""The joints of the one person that an image is taken to show."""

from statistics import fmean

from PIL import Image

from fedwild.tasks.describer import Answer, Describer, Fields, Row
from fedwild.tasks.joints.drawing import draw_joints
from fedwild.text import percent


class JointsDescriber(Describer):
    """Every joint has a place, even one that is out of view. Its score says how sure that is."""

    keys = ("joints",)

    def fields(self, answer: Answer) -> Fields:
        places = (answer.predicted["joints"] * [answer.width, answer.height]).round(2).tolist()
        classes, scores = (answer.predicted[key] for key in ("joint_classes", "joint_scores"))
        return {
            "joints": {
                self.task.classes[index]: {"x": x, "y": y, "score": score}
                for index, (x, y), score in zip(classes, places, scores.tolist(), strict=True)
            }
        }

    def picture(self, image: Image.Image, answer: Answer) -> Image.Image:
        draw_joints(canvas := image.convert("RGB"), answer.predicted, self.task.classes)
        return canvas

    def cells(self, prediction: Fields) -> dict[str, str]:
        scores = {name: joint["score"] for name, joint in prediction["joints"].items()}
        worst = min(scores, key=scores.__getitem__)
        return {
            "Mean score": percent(fmean(scores.values())),
            "Least sure joint": f"{worst} {percent(scores[worst])}",
        }

    def columns(self) -> list[str]:
        return ["joint", "x", "y", "score"]

    def rows(self, prediction: Fields) -> list[Row]:
        return [{"joint": name, **joint} for name, joint in prediction["joints"].items()]
