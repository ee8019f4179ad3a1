# Writes few_groups.csv: simulated studies with a random slope and few groups, each with the
# log-likelihood at lme4's estimates. The chosen ones have a lower maximum at a singular covariance,
# or fewer groups than parameters. Run it in this directory.
library(lme4)

# By a dense grid, since glmer's own value is Laplace's approximation.
integrate_loglik <- function(fit, data) {
  z <- as.matrix(expand.grid(seq(-7, 7, 0.02), seq(-7, 7, 0.02)))
  weights <- exp(-rowSums(z^2) / 2)
  effects <- z %*% t(as.matrix(getME(fit, "Lambda"))[1:2, 1:2])
  sum(sapply(split(data, data$g), function(group) {
    eta <- cbind(1, group$x) %*% (fixef(fit) + t(effects))
    logs <- if (group$family[1] == "poisson") dpois(group$y, exp(eta), log = TRUE) else
      dbinom(group$y, group$n, plogis(eta), log = TRUE)
    log(weighted.mean(exp(colSums(logs)), weights))
  }))
}

set.seed(1)
chosen <- c(5, 8, 42, 55, 65, 70, 73, 95)
studies <- NULL
for (study in seq_len(max(chosen))) {
  group_count <- sample(c(4, 5, 8, 15), 1)
  size <- sample(c(4, 8), 1)
  family <- c("binomial", "binomial", "poisson", "normal", "binomial")[study %% 5 + 1]
  g <- rep(seq_len(group_count), each = size)
  locations <- rnorm(group_count, 0, sample(c(0, 0.5, 2), 1))
  x <- sample(c(0, 1.5, 5), 1) + rep(seq(-1, 1, length = size), group_count) +
    locations[g] * sample(0:1, 1)
  slopes <- sample(c(0.5, 2, 4), 1) * exp(rnorm(group_count, 0, sample(c(0, 0.2, 0.6), 1)))
  eta <- slopes[g] * (x - ave(x, g)) + rnorm(group_count, 0, sample(c(0, 0.3, 1), 1))[g]
  n <- sample(c(5, 20, 50), 1)
  y <- switch(family,
    binomial = rbinom(length(g), n, plogis(eta)),
    poisson = rpois(length(g), exp(1 + eta / 2)),
    normal = rnorm(length(g), eta)
  )
  if (!study %in% chosen) next
  data <- data.frame(study, family, g, x = round(x, 3), n, y = round(y, 3))
  fit <- switch(family,
    binomial = glmer(cbind(y, n - y) ~ x + (x | g), data, binomial),
    poisson = glmer(y ~ x + (x | g), data, poisson),
    normal = lmer(y ~ x + (x | g), data, REML = FALSE)
  )
  loglik <- if (family == "normal") logLik(fit)[1] else integrate_loglik(fit, data)
  studies <- rbind(studies, cbind(data, loglik = round(loglik, 4)))
}
write.csv(studies, "few_groups.csv", row.names = FALSE, quote = FALSE)
