require "socket"

$stdout.sync = true
server = TCPServer.new("0.0.0.0", ENV.fetch("PORT", 8080))
loop do
  Thread.new(server.accept) do |client|
    request = client.gets("\r\n\r\n") or next
    puts request[/\A\S+ \S+/]
    body = "Hello from Ruby\n"
    client.write "HTTP/1.1 200 OK\r\nContent-Length: #{body.bytesize}\r\nConnection: close\r\n\r\n#{body}"
  ensure
    client.close
  end
end
