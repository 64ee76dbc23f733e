%x = input : f32[2, 3]
%w = param : f32[4, 3]
%h = linear(%x, %w)
%a = relu(%h)
send(%a) {to = 1, role = "forward"}
%da = recv {from = 1, role = "backward"} : f32[2, 4]
%dh = relu_grad(%h, %da)
%sum = state : f32[4, 3]
linear_grad_weight(%dh, %x, %sum) {role = "backward"}
%rate = learning_rate {lr = 0.1, role = "optimize"}
%one = constant {value = 1} : f32[]
sgd(%w, %sum, %one, %rate)
