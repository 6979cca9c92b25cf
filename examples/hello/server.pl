# A web server that needs only perl-base, which every Debian and Ubuntu has.
use strict;
use warnings;
use IO::Socket::INET;

my $index = $ENV{CF_INSTANCE_INDEX} // 0;
my $port  = $ENV{PORT}              // 8080;

my $listener = IO::Socket::INET->new(LocalPort => $port, Listen => SOMAXCONN, ReuseAddr => 1)
  or die "cannot listen on port $port: $@\n";
$SIG{CHLD} = 'IGNORE';
$| = 1;
print "instance $index is listening on port $port\n";

while (1) {
    my $client = $listener->accept or next;
    my $child = fork // next;
    next if $child;
    close $listener;
    answer($client);
    exit;
}

sub answer {
    my ($client) = @_;
    alarm 30;
    my ($method, $path) = (<$client> // '') =~ /^([A-Z]+) ([!-~]+)/ or return;
    while (my $header = <$client>) { last if $header =~ /^\r?$/ }

    print "$method $path\n";
    my $body = "Hello from instance $index\n";
    print $client join "\r\n", 'HTTP/1.1 200 OK', 'Content-Type: text/plain', 'Content-Length: ' . length $body,
      'Connection: close', '', $method eq 'HEAD' ? '' : $body;

    # Closing with a request's body unread would reset the connection.
    shutdown $client, SHUT_WR;
    1 while read $client, my $unread, 65536;
}
