# Sizes that the ranks do not divide.
%tokens = input : i64[2, 6]
%table = param {shard = 0} : f32[7, 6]
%x = embedding(%table, %tokens)
%rows = reshard(%x) {shard = 1}
%act = tanh(%rows)
%flat = dist_reshape(%act) {shape = [2, 36], shard = 1}
%w = param {shard = 0} : f32[5, 36]
%h = linear(%flat, %w) {stage = 1}
%turned = reshard(%h) {shard = 0}
%e = sigmoid(%turned)
%loss = mean(%e)
minimize(%loss) {optimizer = "adamw", lr = 0.1}
