// Three treatments, each with a chance of cure and a skewed cost.
data {
  int<lower=1> patients;
  array[patients] int<lower=1, upper=3> arm;
  array[patients] int<lower=0, upper=1> cured;
  vector<lower=0>[patients] paid;
}
parameters {
  vector<lower=0, upper=1>[3] cure;
  vector[3] log_median;
  vector<lower=0>[3] spread;
}
model {
  log_median ~ normal(7, 2);
  spread ~ normal(0, 1);
  cured ~ bernoulli(cure[arm]);
  paid ~ lognormal(log_median[arm], spread[arm]);
}
generated quantities {
  vector[3] cost = exp(log_median + square(spread) / 2);
}
