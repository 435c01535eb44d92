from sklearn.preprocessing import FunctionTransformer


def add_ratio(frame):
    return frame.assign(ratio=frame["a"] / (1 + frame["noise"].abs()))


def build_recipe():
    return FunctionTransformer(add_ratio)
