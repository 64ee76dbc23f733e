%x = input : f32[2, 3]
%w = param {shard = 0} : f32[4, 3]
%h = linear(%x, %w)
%v = param : f32[4]
%y = mul(%h, %v) {stage = 1}
%loss = mean(%y)
output(%y)
minimize(%loss) {optimizer = "sgd", lr = 0.1, momentum = 0.9, decay = "cosine", decay_steps = 9}
