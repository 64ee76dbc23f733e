%a = recv {from = 0, role = "forward"} : f32[2, 4]
%t = tanh(%a)
%y = scale(%t) {by = 2}
output(%y) {role = "forward"}
%da = tanh_grad(%t, %y) {role = "backward"}
send(%da) {to = 0}
