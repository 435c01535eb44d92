from helper import Base


class Mine(Base):
    pass
