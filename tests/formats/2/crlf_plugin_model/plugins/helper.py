from sklearn.naive_bayes import GaussianNB

Base = GaussianNB
