# One fit of the R package with the published settings. Arguments: H, seed, n, and each modality's width.
numbers <- as.integer(commandArgs(trailingOnly = TRUE))
n <- numbers[3]
source <- file("values", "rb")
data <- lapply(numbers[-(1:3)], function(p) matrix(readBin(source, "double", n * p), n, p))
is_binary <- sapply(data, function(values) as.integer(all(values %in% 0:1)))
edges <- as.matrix(read.table("edges"))
set.seed(numbers[2])
seconds <- system.time(
  fit <- nebula::nebula(data, is_binary, edges, numbers[1], rep(1, length(data)), nu = 1, alpha = 1, lam = 1)
)[["elapsed"]]
write(c(seconds, fit$iter, fit$clustering), "outputs", ncolumns = 1)
