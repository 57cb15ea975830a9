-- Makes wrk wait 5 ms before each request.
function delay()
  return 5
end
